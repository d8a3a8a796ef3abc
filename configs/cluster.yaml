# A large capture on several processes: torchrun --nproc-per-node 2 -m recon train configs/cluster.yaml
model: points
scene:
  path: ../scenes/demo
  cache_mb: 2048  # for each process; photos beyond it are read again when needed
output: runs/cluster
train:
  max_minutes: 30
  batches_per_step: 4  # more work between exchanges, for a slow network
  checkpoint_seconds: 120
