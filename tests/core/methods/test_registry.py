import subprocess
import sys
import textwrap

from dropworks import methods
from dropworks.spec import ExperimentSpec
from dropworks.training import train
from tests.core.training.runs import small

HALVING = """
    from dropworks.methods.base import Method

    class Halving(Method):
        factor: float = 0.5

        def loss(self, forward):
            return self.factor * super().loss(forward)
"""


def test_a_new_method_is_one_new_file(tmp_path, monkeypatch, request):
    (tmp_path / "halving.py").write_text(textwrap.dedent(HALVING))
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    methods.built_in.cache_clear()
    request.addfinalizer(methods.built_in.cache_clear)
    spec = small(optimizer={"name": "sgd", "lr": 1e-30}, training={"epochs": 1})
    halved = ExperimentSpec.parse(spec | {"dropout": {"method": "halving"}})
    assert halved.model_dump()["dropout"]["factor"] == 0.5
    assert train(halved).summary.train_loss == train(spec).summary.train_loss / 2


def test_the_methods_fields_can_be_read_without_torch():
    program = "import sys, dropworks.methods as m; m.built_in(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
