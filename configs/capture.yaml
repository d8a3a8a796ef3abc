# A real capture for a splat viewer: a COLMAP or nerfstudio folder, or just photos or a video.
# Every photo trains, so metrics.json has no scores.
model: points
scene:
  path: ../scenes/demo
  test_every: 0
output: runs/capture
train:
  max_minutes: 15
