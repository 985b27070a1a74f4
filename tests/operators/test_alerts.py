"""The alert rules, evaluated by Prometheus's own `promtool` over made-up DCGM series."""

import json
import shutil

import pytest

from gpufleet.operators.alerts import alert_rules
from gpufleet.processes.child import capture

# One sample a minute, for three hours.
SERIES = [
    ("DCGM_FI_DEV_XID_ERRORS", "off-the-bus", "0x170 79x10"),
    ("DCGM_FI_DEV_XID_ERRORS", "buggy-kernel", "0x170 31x10"),
    ("DCGM_FI_DEV_GPU_TEMP", "hot", "60x170 91x10"),
    ("DCGM_FI_DEV_GPU_TEMP", "spike", "60x178 91 91"),
    ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "remapped", "0x170 1x10"),
    ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "remapped-long-ago", "1x180"),
    ("DCGM_FI_DEV_GPU_UTIL", "idle", "0x180"),
    ("DCGM_FI_DEV_GPU_UTIL", "between-jobs", "90x120 0x60"),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "idle", "0x180"),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "idle-slice", "0x180"),
    ("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "busy-slice", "0.5x180"),
]
FIRING = {
    "off-the-bus": "GpuXidError",
    "hot": "GpuTooHot",
    "remapped": "GpuEccError",
    "idle": "GpuIdle",
    "idle-slice": "GpuIdle",
}


@pytest.mark.skipif(not shutil.which("promtool"), reason="needs promtool, of Debian's package prometheus")
def test_each_alert_fires_for_its_own_fault_and_for_nothing_else(tmp_path):
    firing = {
        "expr": 'count by (alertname, Hostname) (ALERTS{alertstate="firing"})',
        "eval_time": "180m",
        "exp_samples": [
            {"labels": f'{{alertname="{alert}", Hostname="{host}"}}', "value": 1} for host, alert in FIRING.items()
        ],
    }
    series = [{"series": f'{name}{{gpu="0", Hostname="{host}"}}', "values": values} for name, host, values in SERIES]
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [firing]}
    (tmp_path / "rules.json").write_text(json.dumps(alert_rules(), ensure_ascii=False), encoding="utf-8")
    (tmp_path / "test.json").write_text(json.dumps({"rule_files": ["rules.json"], "tests": [test]}))
    done = capture(["promtool", "test", "rules", str(tmp_path / "test.json")])
    assert done.returncode == 0, done.stdout + done.stderr
