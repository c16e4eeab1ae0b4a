"""Run in NeMo Gym's environment: its own agent asks a scripted model, against the suite's server, on loopback."""

import asyncio
import json
import runpy
import socket
import sys
from pathlib import Path

import aiohttp
import uvicorn
from fastapi import FastAPI
from nemo_gym.config_types import BaseServerConfig
from nemo_gym.server_utils import GlobalAIOHTTPAsyncClientConfig, ServerClient, set_global_aiohttp_client
from omegaconf import OmegaConf
from responses_api_agents.gymnasium_agent.app import GymnasiumAgent, GymnasiumAgentConfig

from tracegrade import TrainingEnvironment
from tracegrade.training.nemo_gym import SuiteServer, SuiteServerConfig, write_dataset

SUITE = sys.argv[1]
SCRIPTS = runpy.run_path(SUITE)["SCRIPTS"]
model = FastAPI()


@model.post("/v1/responses")
def respond(request: dict):
    items = request["input"]
    script = SCRIPTS[next(item["content"] for item in items if item.get("role") == "user")]
    number = len({item["id"].split("-")[0] for item in items if item.get("id")})
    if isinstance(step := script[number], str):
        content = [{"type": "output_text", "text": step, "annotations": []}]
        output = [{"id": str(number), "type": "message", "role": "assistant", "content": content}]
    else:
        output = [
            {"id": f"{number}-{at}", "call_id": f"{number}-{at}", "type": "function_call", "name": each.tool}
            | {"arguments": json.dumps(dict(each.arguments))}
            for at, each in enumerate(step if isinstance(step, list) else [step])
        ]
    rest = {"parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    return {"id": "r", "created_at": 0, "model": "scripted", "object": "response", "output": output, **rest}


async def main():
    set_global_aiohttp_client(GlobalAIOHTTPAsyncClientConfig())
    sockets = {name: socket.create_server(("127.0.0.1", 0)) for name in ("model", "suite", "agent")}
    at = {name: {"host": "127.0.0.1", "port": each.getsockname()[1]} for name, each in sockets.items()}
    servers = OmegaConf.create({name: {"servers": {name: address}} for name, address in at.items()})
    client = ServerClient(head_server_config=BaseServerConfig(**at["agent"]), global_config_dict=servers)
    suite = SuiteServerConfig(name="suite", entrypoint="app.py", suite=SUITE, **at["suite"])
    agent = GymnasiumAgentConfig(
        name="agent",
        entrypoint="app.py",
        resources_server={"type": "resources_servers", "name": "suite"},
        model_server={"type": "responses_api_models", "name": "model"},
        max_steps=6,
        **at["agent"],
    )
    apps = {
        "model": model,
        "suite": SuiteServer(config=suite, server_client=client).setup_webserver(),
        "agent": GymnasiumAgent(config=agent, server_client=client).setup_webserver(),
    }
    running = [uvicorn.Server(uvicorn.Config(apps[name], log_level="error")) for name in sockets]
    serving = asyncio.gather(*(server.serve([each]) for server, each in zip(running, sockets.values(), strict=True)))
    with TrainingEnvironment(SUITE) as environment:
        write_dataset(environment, "rows.jsonl")
    async with aiohttp.ClientSession(f"http://127.0.0.1:{at['agent']['port']}") as session:

        async def rollout(row):
            async with session.post("/run", json=row, raise_for_status=True) as response:
                return row["tracegrade_task"], await response.json()

        rows = map(json.loads, Path("rows.jsonl").read_text().splitlines())
        Path("rollouts.json").write_text(json.dumps(dict(await asyncio.gather(*map(rollout, rows)))))
    for server in running:
        server.should_exit = True
    await serving


asyncio.run(main())
