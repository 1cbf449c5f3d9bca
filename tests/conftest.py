"""Fixtures over the harness."""

import pytest
from harness import Cluster, Scripts


@pytest.fixture
def scripts(tmp_path):
    started = Scripts(tmp_path)
    yield started
    started.close()


@pytest.fixture
def run_script(scripts):
    return scripts.run


@pytest.fixture
def start_cluster(tmp_path_factory):
    """Starts heads with the given flags and `config` text."""
    started = []

    def start(*flags, config=None):
        started.append(Cluster(tmp_path_factory.mktemp("cluster"), *flags, config=config))
        return started[-1]

    yield start
    for cluster in started:
        cluster.close()


@pytest.fixture
def cluster(start_cluster):
    return start_cluster()
