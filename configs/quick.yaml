# A first look at a capture: one minute, on small photos.
# The demo's scene stands in here (`recon demo` makes it). Use yours with --set scene.path=...
model: points
scene:
  path: ../scenes/demo
  downscale: 2
output: runs/quick
train:
  max_minutes: 1
