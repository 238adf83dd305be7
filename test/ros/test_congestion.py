from dbnn_ros.ros.congestion import Congestion

MEGABYTE = 10**6


def frames(congestion, subscribers, start, count, work):
    sent = []
    for now in (start + index / 10 for index in range(count)):
        sent.append(congestion.choose(subscribers, now))
        for name in sent[-1]:
            congestion.sent(name, MEGABYTE, work, work, now)
    return {name: sum(name in chosen for chosen in sent) for name in subscribers}


def test_a_stuck_viewer_costs_only_its_own_topics_and_gets_them_back():
    congestion, subscribers = (
        Congestion(),
        {"hazard": 2, "mask": 2, "mask_confidence": 1, "overlay": 1, "labels": 0},
    )
    assert frames(congestion, subscribers, 0, 10, 0.001) == {
        name: 10 * bool(n) for name, n in subscribers.items()
    }
    stuck = frames(congestion, subscribers, 1, 100, 0.02)
    assert stuck == {"hazard": 100, "mask": 100, "mask_confidence": 3, "overlay": 3, "labels": 0}
    assert frames(congestion, subscribers, 11, 100, 0.001)["overlay"] > 90 and not congestion.resting


def test_a_planner_alone_loses_nothing_however_slow_it_is():
    congestion, subscribers = Congestion(), {"mask": 1, "mask_confidence": 1}
    assert frames(congestion, subscribers, 0, 20, 0.2) == dict.fromkeys(subscribers, 20)
