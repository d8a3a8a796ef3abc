# A comparison that repeats bit for bit on a CPU: it counts steps, not minutes.
# Vary one thing at a time: --set points.point_rate=none --set output=runs/experiment-none
model: points
scene:
  path: ../scenes/demo
  downscale: 1
output: runs/experiment
train:
  steps: 3000
  seed: 0
  device: cpu
points:
  max_points: 50000
