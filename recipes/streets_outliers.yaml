# The later stages of the street models: the street data, and indoor scenes that belong to none of its classes.
# A share is a percentage of the crops. Rendered frames get what is left.
- source: camvid/train@0:40,46:136,142:176,182:240,246:367
  share: 21
- source: streets/cityscapes
  share: 31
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
- {source: streets/idd, share: 12, map: *sets}
- source: streets/bdd
  share: 15
  map:  # Only the lanes are labelled. The rest may be any class, which still says that it is not novel.
    253: sky, building, pole, road, pavement, tree, sign, fence, car, pedestrian, bicyclist
- {source: streets/rtk, share: 7, map: *sets}
- {source: streets/stanford, share: 7, map: *sets}
- source: floors/corridors  # Outlier exposure: a scene that is no street has none of the classes.
  share: 4
  map: {0: unknown, 1: void}
