"""A real scheduler and two worker processes, on loopback."""

import json
import logging
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import pytest
from distributed import LocalCluster, Security

import qcog
from qcog.cli.app import run_command_line
from qcog.storage.result_file import encode_result
from tests.real_jobs import parametrize_real_jobs
from tests.toy_job import read_files, run_toy_job, wait_until


def start_cluster(**options):
    return LocalCluster(
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        silence_logs=logging.CRITICAL,
        **options,
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(n_workers=2) as local_cluster:
        yield local_cluster


def test_cluster_saves_same_files_as_threads_after_worker_kill(cluster, tmp_path):
    block_file = tmp_path / "gate"
    block_file.touch()
    with ThreadPoolExecutor() as executor:
        address, output_directory = cluster.scheduler_address, tmp_path / "dask"
        future = executor.submit(
            run_toy_job, size=12, gate=str(block_file), scheduler=address, out=output_directory
        )
        try:
            wait_until(lambda: list(tmp_path.glob("gate.*")) or (future.done() and future.result()))
            pid = int(next(tmp_path.glob("gate.*")).suffix[1:])
            assert pid in {nanny.pid for nanny in cluster.workers.values()}
            os.kill(pid, signal.SIGKILL)
        finally:
            block_file.unlink()
        future.result(timeout=120)
    run_toy_job(size=12, out=tmp_path / "threads")
    assert read_files(output_directory) == read_files(tmp_path / "threads")


@parametrize_real_jobs
def test_real_job_result_on_cluster_equals_local_result(cluster, real_job):
    assert encode_result(real_job(jobs=2)) == encode_result(
        real_job(scheduler=cluster.scheduler_address)
    )


def test_cluster_with_other_version_is_rejected(cluster, monkeypatch):
    monkeypatch.setattr("qcog.__version__", "99")
    with pytest.raises(qcog.InputError, match="needs qcog 99"):
        run_toy_job(scheduler=cluster.scheduler_address)


def test_model_file_with_sibling_module_runs_on_cluster(cluster, tmp_path, capsys):
    (tmp_path / "kernel_shape.py").write_text("def weigh(x):\n    return 1 / (1 + 50 * x**2)")
    (tmp_path / "model.py").write_text(
        "import qcog, kernel_shape\n"
        "cauchy = qcog.response_model(lambda rating, p: kernel_shape.weigh(rating - p))"
    )
    command = ["recover", "--model", str(tmp_path / "model.py"), "--json"]
    command += ["--events", "1", "--repeats", "3", "--participants", "3"]
    assert run_command_line([*command, "--jobs", "1"]) == 0
    expected = capsys.readouterr().out
    assert run_command_line([*command, "--scheduler", cluster.scheduler_address]) == 0
    assert capsys.readouterr().out == expected


def test_loss_of_last_worker_raises_and_keeps_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr("qcog.api.clusters.WORKER_TIMEOUT", 0.5)
    block_file, output_directory, done_counts = tmp_path / "gate", tmp_path / "out", []
    block_file.touch()
    options = {
        "out": output_directory,
        "progress": lambda label, done, total: done_counts.append(done),
    }
    with start_cluster(n_workers=1) as cluster, ThreadPoolExecutor() as executor:
        future = executor.submit(
            run_toy_job,
            size=4,
            gate=str(block_file),
            scheduler=cluster.scheduler_address,
            **options,
        )
        try:
            wait_until(
                lambda: future.done() or (3 in done_counts and list(tmp_path.glob("gate.*")))
            )
            cluster.sync(cluster.workers[0].close, timeout=1)
            with pytest.raises(qcog.QcogError, match=r"last worker.* 0\.5 seconds"):
                future.result(timeout=60)
        finally:
            block_file.unlink()
    done_counts.clear()
    run_toy_job(size=4, **options)
    assert done_counts == [3, 4]


def test_scheduler_without_qcog_is_rejected(tmp_path):
    code = "import sys; sys.modules['qcog'] = None;"
    code += "from distributed.cli.dask_scheduler import main; main()"
    scheduler_file = tmp_path / "scheduler.json"
    options = ["--host", "127.0.0.1", "--port", "0", "--scheduler-file", scheduler_file]
    options += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen([sys.executable, "-c", code, *options]) as scheduler:
        try:
            wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
            with pytest.raises(qcog.InputError, match=r"scheduler .* needs qcog .* none"):
                run_toy_job(scheduler=json.loads(scheduler_file.read_text())["address"])
        finally:
            scheduler.kill()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl on the PATH")
def test_tls_cluster_needs_the_configured_certificate(tmp_path):
    key, certificate = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    command = [
        "openssl",
        "req",
        "-x509",
        "-newkey",
        "rsa:3072",
        "-nodes",
        "-days",
        "7",
        "-subj",
        "/CN=qcog",
    ]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    roles = {role: {"cert": certificate, "key": key} for role in ("scheduler", "worker", "client")}
    settings = {"distributed.comm.tls.ca-file": certificate} | {
        f"distributed.comm.tls.{role}.{name}": path
        for role in roles
        for name, path in roles[role].items()
    }
    with dask.config.set(settings):
        security = Security(require_encryption=True)
    with start_cluster(n_workers=1, processes=False, protocol="tls", security=security) as cluster:
        with pytest.raises(qcog.InputError, match="TLS"):
            run_toy_job(scheduler=cluster.scheduler_address)
        with dask.config.set(settings):
            assert encode_result(run_toy_job(scheduler=cluster.scheduler_address)) == encode_result(
                run_toy_job()
            )


def test_unreachable_scheduler_is_rejected(monkeypatch):
    monkeypatch.setattr("qcog.api.clusters.CONNECT_TIMEOUT", 0.2)
    with socket.socket() as unconnected_socket:
        unconnected_socket.bind(("127.0.0.1", 0))  # reserved, but never listening
        with pytest.raises(qcog.InputError, match="No Dask scheduler answered"):
            run_toy_job(scheduler=f"tcp://127.0.0.1:{unconnected_socket.getsockname()[1]}")
