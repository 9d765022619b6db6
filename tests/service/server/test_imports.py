import subprocess
import sys

_PROGRAM = """
import sys
import dropworks_service.server
from dropworks.spec import ExperimentSpec
ExperimentSpec.parse({"dataset": {"name": "digits"}, "dropout": {"method": "malicious"}})
print(sorted({"torch", "ray"} & sys.modules.keys()))
"""


def test_the_server_checks_specs_without_importing_torch_or_ray():
    assert subprocess.check_output([sys.executable, "-c", _PROGRAM], text=True) == "[]\n"
