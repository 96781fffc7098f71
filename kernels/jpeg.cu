// A batched baseline JPEG decoder. docs/contributing/jpeg.md has the method, and backends/cuda/jpeg.py the launches, in
// this order.
#include "jpeg_unstuff.cuh"
#include "jpeg_synchronise.cuh"
#include "jpeg_mend.cuh"
#include "jpeg_index.cuh"
#include "jpeg_transform.cuh"
#include "jpeg_colour.cuh"
