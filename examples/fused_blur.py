"""A 3 x 3 box blur in two passes, fused so that the first pass lives in a ring of a few rows."""

import numpy as np

import schedule
import te

height, width = te.var("height"), te.var("width")
image = te.placeholder((height, width), name="image")
across = te.compute((height, width - 2), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="across")
blur = te.compute(
    (height - 2, width - 2), lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) / 9, name="blur"
)

s = schedule.create_schedule(blur)
strip, row = s[blur].split(blur.op.axis[0], factor=32)
s[blur].parallel(strip)
s[blur].vectorize(blur.op.axis[1])
s[across].compute_at(s[blur], row)  # just before each row of the result ...
s[across].store_at(s[blur], strip)  # ... and only what the rows before it have not left behind
s[across].vectorize(across.op.axis[1])
print(schedule.lower(s, [image, blur]))

pixels = np.random.default_rng(0).random((481, 643), "float32")
windows = np.lib.stride_tricks.sliding_window_view(pixels, (3, 3))
np.testing.assert_allclose(schedule.build(s, [image, blur])(pixels), windows.mean((2, 3)), rtol=1e-5)
