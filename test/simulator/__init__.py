"""A closed loop on ``Pipeline.step``, in ray-cast worlds. Run thousands of episodes with ``./run judge``."""
