"""Runs in place of the user's script in each process that a trial spawns through multiprocessing."""

from __future__ import annotations


def _rebuild() -> dict[str, object]:
    import json
    import os

    from tunefork import _pickling, _script, _shipping

    sources = json.loads(os.environ[_script.SOURCES_VARIABLE])
    main = _shipping.enter_spawned(sources["shipping"])
    for place, content in sources["pickles"]:
        if place == "inline":
            _pickling.load_inline(bytes.fromhex(content))
        else:
            _pickling.load_stored(place, content)
    return {name: value for name, value in vars(main).items() if name not in ("__name__", "__loader__")}


if __name__ == "__mp_main__":
    globals().update(_rebuild())
