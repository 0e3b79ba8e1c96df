import subprocess
import sys

import pytest
import torch
from scipy import stats

import khop
import user_samplers
from khop import rng


def test_keys_match_the_published_splitmix64_sequence():
    first_outputs_for_seed_zero = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert [rng.derive_key(0, step) for step in range(3)] == [
        word >> 1 for word in first_outputs_for_seed_zero
    ]


def test_bits_follow_the_documented_formula():
    def mix(word):
        word %= 2**64
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    key, items = 2**63 - 5, [0, 7, 2**50]
    expected = [mix(mix(key + (item + 1) * rng.GAMMA) + 4 * rng.GAMMA) >> 1 for item in items]
    assert rng.random_bits(key, torch.tensor(items), 3).tolist() == expected


def test_uniform_draws_are_uniform():
    draws = rng.random_uniform(1, torch.arange(200)[:, None], torch.arange(100))
    assert stats.kstest(draws.flatten(), "uniform").pvalue > 0.01


def test_seed_restarts_the_keys():
    khop.seed(3)
    keys = [rng.next_key(), rng.next_key()]
    khop.seed(3)
    assert keys == [rng.next_key(), rng.next_key()]
    assert keys[0] != keys[1]
    with pytest.raises(khop.DGLError, match="integer"):
        khop.seed(1.5)


@pytest.mark.slow
def test_torch_seeds_the_keys_until_seed_is_called():
    program = (
        "import torch, khop.rng as r\n"
        "for seed in (1, 1, 2): torch.manual_seed(seed); print(r.next_key())"
    )
    first, again, other = subprocess.check_output([sys.executable, "-c", program]).split()
    assert first == again != other


def test_a_keyed_scope_leaves_the_generator_alone():
    first = rng.next_key()
    khop.seed(0)
    with rng.keyed(5):
        assert [rng.next_key(), rng.next_key()] == [rng.derive_key(5, 0), rng.derive_key(5, 1)]
    assert rng.next_key() == first


def walks_in_workers(epochs, **options):
    loader = torch.utils.data.DataLoader(user_samplers.Walks(), None, num_workers=2, **options)
    return [tuple(walk.tolist()) for _ in range(epochs) for walk in loader]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("epochs", "options"),
    [
        (2, {}),
        (2, {"persistent_workers": True}),
        (1, {"worker_init_fn": user_samplers.seed_with_one}),
    ],
)
def test_seed_alone_repeats_the_walks_of_workers_which_all_differ(epochs, options):
    runs = []
    for torch_seed in (5, 6):
        torch.manual_seed(torch_seed)
        khop.seed(1)
        runs.append(walks_in_workers(epochs, **options))
    assert runs[0] == runs[1] and len(set(runs[0])) == 4 * epochs


@pytest.mark.slow
def test_spawned_workers_follow_the_seed_and_another_seed_differs():
    runs = []
    for seed, context in ((1, None), (1, "spawn"), (2, None)):
        khop.seed(seed)
        runs.append(walks_in_workers(1, multiprocessing_context=context))
    assert runs[0] == runs[1] and set(runs[0]).isdisjoint(runs[2])


@pytest.mark.slow
def test_workers_go_on_from_a_saved_state():
    whole = walks_in_workers(2)
    khop.seed(0)
    first, state = walks_in_workers(1), rng.get_state()
    assert first + walks_in_workers(1) == whole
    rng.set_state(state)
    assert first + walks_in_workers(1) == whole


def test_a_state_of_two_numbers_still_loads():
    rng.set_state((7, 3))
    assert rng.next_key() == rng.derive_key(7, 3, 0)
