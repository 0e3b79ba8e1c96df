"""The loaders under Lightning, which copies them to predict and to overfit."""

import pytest
import torch

import khop
from khop.dataloading import DataLoader, GraphDataLoader, NeighborSampler

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
ITEMS = [(khop.graph(([0], [1])), label) for label in range(5)]
IN_ORDER = [[0, 1], [2, 3], [4]]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(ITEMS)


LOADERS = {
    "graphs": lambda: GraphDataLoader(ITEMS, batch_size=2),
    "shared": lambda: GraphDataLoader(ITEMS, batch_size=2, use_ddp=True),
    "stream": lambda: GraphDataLoader(Stream(), batch_size=2),
    "nodes": lambda: DataLoader(
        khop.rand_graph(9, 20), torch.arange(5), NeighborSampler([2]), batch_size=2, shuffle=True
    ),
}


@pytest.fixture
def one_rank():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("in_hook", [False, True])
@pytest.mark.parametrize("name", LOADERS)
def test_overfit_save_and_predict(name, in_hook, tmp_path, one_rank):
    lightning = pytest.importorskip("lightning")

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(()))

        def training_step(self, batch):
            seen.append(batch[1].tolist())
            return self.weight * 2

        def predict_step(self, batch):
            return batch[1].tolist()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

        def train_dataloader(self):
            return LOADERS[name]()

        predict_dataloader = train_dataloader

    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=2, overfit_batches=2, default_root_dir=tmp_path, **quiet
    )
    seen, model, loader = [], Model(), None if in_hook else LOADERS[name]()
    trainer.fit(model, loader)
    assert seen == IN_ORDER[:2] * 2
    assert list(tmp_path.glob("checkpoints/*.ckpt"))
    assert trainer.predict(model, loader) == IN_ORDER
