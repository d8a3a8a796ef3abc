# An object on a plain background (photos with alpha, as Blender writes them), as a voxel grid.
model: voxel
scene:
  path: ../scenes/demo
  background: white
train:
  max_minutes: 5
