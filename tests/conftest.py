import os

import pytest
import torch as th
from hypothesis import HealthCheck, settings

os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")

# Tests compare results exactly, so "auto" means the CPU, here and in subprocesses. Those of CUDA undo this.
HAS_CARD = th.cuda.is_available()
if HAS_CARD:
    th.cuda.init()
    th.cuda.is_available = lambda: False

settings.register_profile(
    "quick", max_examples=60, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def one_torch_thread():
    # The tests' networks are tiny, and a second thread only adds waiting.
    th.set_num_threads(1)


@pytest.fixture(autouse=True, scope="session")
def no_card_in_subprocesses():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture
def real_card(monkeypatch):
    if not HAS_CARD:
        pytest.skip("needs a CUDA card")
    monkeypatch.setattr(th.cuda, "is_available", lambda: True)
