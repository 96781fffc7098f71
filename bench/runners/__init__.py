"""One module for each library. Only `ours` may import gpuloader.

Each has `versions(job)`; `settings(job)`, the keywords that are worth trying, likeliest first; and
`batches(job, **setting)`, an endless generator of shuffled, whole batches of images and labels on the job's device.
"""
