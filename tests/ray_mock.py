"""A stand-in for the `ray` module that runs actors in this process, on nodes that a test can lose."""

import pickle
from types import SimpleNamespace


class MockRay:
    exceptions = SimpleNamespace(RayError=type("RayError", (Exception,), {}))
    cloudpickle = SimpleNamespace(dumps=pickle.dumps, register_pickle_by_value=lambda module: None)

    def __init__(self, **resources):
        self.resources = resources
        self.replies_left = float("inf")  # after these, the workers' node is lost
        self.on_worker = lambda: None
        self.stored, self._idle_waits = [], 0

    def is_initialized(self):
        return True

    def available_resources(self):
        return self.resources

    def nodes(self):
        return [{"NodeID": "a", "Alive": self.replies_left > 0, "Resources": self.resources}]

    def get_runtime_context(self):
        return SimpleNamespace(get_node_id=lambda: "a")

    def put(self, value):
        self.stored.append(value)
        return lambda: value

    def get(self, reference):
        self.on_worker()
        return reference()

    def wait(self, references, timeout=None):
        if self.replies_left > 0:
            self.replies_left -= 1
            return references[:1], references[1:]
        self._idle_waits += 1
        assert timeout is not None and self._idle_waits < 100, "the driver waits for ever"
        return [], references

    def remote(self, **options):
        return lambda actor_class: SimpleNamespace(remote=lambda: _Handle(actor_class()))

    def kill(self, actor):
        pass


class _Handle:
    def __init__(self, actor):
        self._actor = actor

    def __getattr__(self, name):
        return SimpleNamespace(remote=lambda *arguments: lambda: getattr(self._actor, name)(*arguments))
