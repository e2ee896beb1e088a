"""Fresh processes, sharing a cache folder."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

SCRIPT = """
import json, os, sys
import numpy as np, pymc as pm, jax
from partialbayes.engine import log_density

environment, settings = dict(os.environ), dict(jax.config.values)
with pm.Model() as model:
    cov = pm.HalfFlat("s", default_transform=None) * np.eye(2) + 1
    pm.MvNormal("y", np.zeros(2), cov=cov, observed=np.array([1.0, 2.0]))
logp = float(log_density(model).logp([2.0]))
changed = [name for name, value in jax.config.values.items() if settings.get(name, value) != value]
compiled = "partialbayes.engine.programs" in sys.modules
print(json.dumps([logp, compiled, changed, environment == dict(os.environ)]))
"""
EXPECTED = stats.multivariate_normal(cov=2 * np.eye(2) + 1).logpdf([1, 2])


def start(cache):
    environment = os.environ | {"PARTIALBAYES_CACHE": str(cache)}
    return subprocess.Popen([sys.executable, "-c", SCRIPT], env=environment, stdout=subprocess.PIPE)


def compiled(process):
    logp, was_compiled, changed, same_environment = json.loads(process.communicate()[0])
    assert logp == pytest.approx(EXPECTED, rel=1e-12)
    assert same_environment
    assert set(changed) <= {"jax_enable_x64"}  # PyTensor sets this when it converts to JAX
    return was_compiled


def test_runs_share_the_cache_and_survive_its_damage(tmp_path):
    assert any([compiled(process) for process in [start(tmp_path), start(tmp_path)]])  # noqa: C419
    assert not compiled(start(tmp_path))
    for file in (tmp_path / "programs").iterdir():
        file.write_bytes(file.read_bytes()[:-9])
    assert compiled(start(tmp_path))


def test_works_where_nothing_can_be_cached(tmp_path):
    (tmp_path / "file").touch()
    assert compiled(start(tmp_path / "file" / "folder"))
