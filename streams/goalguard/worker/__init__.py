"""The worker: Faust agents that run the pure steps, at least once and with nothing counted twice."""
