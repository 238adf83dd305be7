# The street data of the default and large models, for `dbnn train --mix recipes/streets.yaml --data DIR`.
# A share is a percentage of the crops. Rendered frames get what is left.
- source: camvid/train@0:40,46:136,142:176,182:240,246:367
  share: 22
- source: streets/cityscapes
  share: 32
  map: &sets  # Ids past CamVid's stand for sets of classes, any of which is right.
    11: pavement, tree
    12: pedestrian, bicyclist
    13: car, bicyclist
    14: building, pole, pavement, sign, fence
    15: building, tree
    16: road, pavement
    17: not sky, road, pavement
    19: not road
    253: void
- {source: streets/idd, share: 13, map: *sets}
- {source: streets/bdd, share: 15, map: *sets}
- {source: streets/rtk, share: 8, map: *sets}
- {source: streets/stanford, share: 7, map: *sets}
