"""Topic checks and the sweeper, with a process's own connections to the real broker."""

import asyncio
import secrets

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from gemsbok.bus import Bus
from gemsbok.errors import BadSettings
from gemsbok.service import Context
from gemsbok.settings import Settings
from gemsbok.tasks import race
from gemsbok_batch.housekeeping import Sweeper


@pytest.mark.parametrize(
    ("name", "partitions", "config", "says"),
    [
        ("events", 3, {}, "has 3 partitions and needs exactly 1"),
        ("input", 3, {"cleanup.policy": "compact"}, "set its cleanup.policy to delete"),
        ("updates", 1, {"max.message.bytes": "1000"}, "needs a max.message.bytes"),
    ],
)
def test_an_unfit_topic_is_refused_with_its_fix(kafka, name, partitions, config, says):
    settings = Settings(deployment=secrets.token_hex(4), kafka={"servers": kafka})
    admin, topic = AdminClient({"bootstrap.servers": kafka}), settings.kafka_name("default", name)
    admin.create_topics([NewTopic(topic, partitions, 1, config=config)])[topic].result()
    with pytest.raises(BadSettings, match=f"{topic} .*{says}"):
        asyncio.run(asyncio.wait_for(Bus(settings).run(), 60))


def test_the_sweeper_deletes_orphans_after_their_grace_and_nothing_else(site):
    model = site["swept"]
    model.post("add/kept")
    model.train()
    folders = ("archive", "generations")
    before = {path for folder in folders for path in model.store.paths(folder)}
    orphan = model.store.add("archive", ".parquet", [b"left by a crash"]).path

    async def main():
        context = Context(site.settings, "test")
        own = context.models["swept"]

        async def sweep():
            await context.bus.connected()
            sweeper = Sweeper(own, grace=0.5)
            await sweeper.step()
            assert model.store.exists(orphan)
            await asyncio.sleep(0.5)
            await sweeper.step()

        await race(context.bus.run(), own.control.run(), sweep())

    asyncio.run(main())
    assert {path for folder in folders for path in model.store.paths(folder)} == before
    assert model.train()["events"] == 1
