"""What can be checked of deploy/ without a container runtime."""

import json
import os
import re
import subprocess
import tomllib
from urllib.parse import parse_qs, urlsplit

import kubernetes_validate
import pytest
import typer.main
import yaml

from support.needs import ROOT, program
from taskcost_processor.cli import app
from taskcost_semconv.attributes import MEANINGS

DEPLOY = ROOT / "deploy"
OPTIONS = {option.envvar: option for option in typer.main.get_command(app).commands["serve"].params}


def test_the_kubernetes_manifest_meets_its_schema():
    resources = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    version = kubernetes_validate.utils.latest_version()
    for resource in resources:
        kubernetes_validate.validate(resource, version, strict=True)
    resources[0]["spec"]["replica"] = 2
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(resources[0], version, strict=True)


@pytest.mark.parametrize("backend", ["jaeger", "tempo"])
def test_compose_reads_its_file_and_publishes_only_on_loopback(backend):
    command = [program("docker-compose"), "-f", DEPLOY / f"compose.{backend}.yaml", "config", "--format=json"]
    assert b"TASKCOST_TOKEN" in subprocess.run(command, capture_output=True).stderr
    services = json.loads(subprocess.check_output(command, env=os.environ | {"TASKCOST_TOKEN": "t"}))["services"]
    assert urlsplit(services["taskcost"]["environment"]["TASKCOST_FORWARD"]).hostname in services
    assert services["taskcost"]["environment"].keys() <= OPTIONS.keys()
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    mounts = [mount for service in services.values() for mount in service.get("volumes", ())]
    assert all(os.path.exists(mount["source"]) for mount in mounts if mount["type"] == "bind")


def test_the_image_has_every_package_and_sets_real_options():
    dockerfile = (DEPLOY / "Dockerfile").read_text()
    packages = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]["targets"]["wheel"]
    copied = {path for line in re.findall(r"^COPY (?!--)(.+) \S+$", dockerfile, re.M) for path in line.split()}
    assert {package.split("/")[0] for package in packages["packages"]} <= copied
    assert copied == set(re.findall(r"^!(.+)", (DEPLOY / "Dockerfile.dockerignore").read_text(), re.M))
    assert all((ROOT / path).exists() for path in copied)
    assert set(re.findall(r"TASKCOST_\w+", dockerfile + (DEPLOY / "kubernetes.yaml").read_text())) <= OPTIONS.keys()


def test_the_collector_branches_before_it_samples():
    collector = yaml.safe_load((DEPLOY / "collector.yaml").read_text())
    cost, backend = (collector["service"]["pipelines"][name] for name in ("traces/cost", "traces/backend"))
    assert (cost["receivers"], cost["processors"]) == (backend["receivers"], ["memory_limiter"])
    assert all(name in collector[part] for pipeline in (cost, backend) for part in pipeline for name in pipeline[part])


def test_the_dashboards_links_are_queries_of_tempo():
    dashboard = json.loads((DEPLOY / "grafana" / "dashboard.json").read_text())
    defaults = [panel["fieldConfig"]["defaults"] for panel in dashboard["panels"] if "fieldConfig" in panel]
    links = [*dashboard["links"], *(link for default in defaults for link in default.get("links", ()))]
    panes = [json.loads(parse_qs(urlsplit(link["url"]).query)["panes"][0])["a"] for link in links]
    assert {pane["datasource"] for pane in panes} == {"${tempo}"}
    assert {re.search(r"span\.([\w.]+)=", pane["queries"][0]["query"])[1] for pane in panes} <= MEANINGS.keys()


def test_the_docs_name_every_option():
    docs = (ROOT / "docs" / "processor.md").read_text()
    assert [option.opts[0] for option in OPTIONS.values() if f"`{option.opts[0]}" not in docs] == []
