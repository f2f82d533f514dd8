"""Starts the listeners, and stops them on a signal."""

from __future__ import annotations

import asyncio
import signal
import sys

from aiohttp import web

from taskcost_processor.errors import UserError
from taskcost_processor.server.http import application
from taskcost_processor.server.intake import Intake
from taskcost_processor.server.processor import Processor


async def serve(processor: Processor, http: str) -> None:
    host, _, port = http.rpartition(":")
    intake, stopping = Intake(processor), asyncio.Event()
    runner = web.AppRunner(application(processor, intake), access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, host or "127.0.0.1", int(port)).start()
    except OSError as error:
        raise UserError(
            f"cannot listen on {http}: {error.strerror}. Stop what uses it, or choose another --http."
        ) from None
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    chores = [asyncio.create_task(chore) for chore in (intake.keep_storing(), intake.keep_folding())]
    print(f"taskcost: listening on http://{host}:{runner.addresses[0][1]}", file=sys.stderr, flush=True)
    await stopping.wait()
    await runner.cleanup()
    for chore in chores:
        chore.cancel()
    intake.close()
