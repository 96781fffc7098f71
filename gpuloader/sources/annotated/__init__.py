"""Images with boxes, points and masks."""
