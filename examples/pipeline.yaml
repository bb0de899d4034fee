# A whole job in a file, with the names of the Python API and two functions of the user's own.
#
#   tilestream check examples/pipeline.yaml
#   tilestream run examples/pipeline.yaml [FILE] [-o results.h5] [--plot results.png]
version: 1
source:
  open: simulated.py:open_scan # for a file, just write `path: scan.h5`
views:
  - crop: [4:60, 4:60]
consumers:
  pattern: Mean
  dark_field:
    Masks: {ring: [12, 28]}
  dpc:
    CenterOfMass: {radius: 8, descan: plane}
  peaks:
    MapFrames:
      fn: {peaks.py:find: {threshold: 4}}
engine:
  memory: 128MiB
