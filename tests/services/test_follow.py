"""A model follows topics that are someone else's."""

import json
from datetime import UTC, datetime

import pytest
import tomlkit
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from gemsbok.cli.oryx import import_oryx
from tests.foreign import Topic, framed, record, registry
from tests.harness import becomes, deployed, eventually, taste_groups

CLICK = record("Click", visitor="long", item="string")
THEN = 1_700_000_000_000
ORYX = """oryx {
  id = Follower
  serving.api.port = 0
  input-topic.message.topic = later
  batch.update-class = com.cloudera.oryx.app.batch.mllib.als.ALSUpdate
  als.hyperparams { features = 4, lambda = 0.1 }
}"""


def import_with(folder, kafka, models):
    """The first model and the deployment's settings are what `import-oryx` writes."""
    (folder / "oryx.conf").write_text(f'{ORYX}\noryx.input-topic.broker = "{kafka}"')
    import_oryx(folder / "oryx.conf", out := folder / "gemsbok.toml")
    settings = tomlkit.parse(out.read_text()).unwrap()
    settings["models"]["default"]["follow"][0]["start"] = "latest"
    settings["models"] |= models
    for model in settings["models"].values():
        model["auto_train"] = False
    out.write_text(tomlkit.dumps(settings))


@pytest.fixture(scope="module")
def followed(tmp_path_factory, kafka, ray_cluster):
    """A deployment of its own, since some topics must hold records before it starts."""
    topics = {name: Topic(kafka, name) for name in ("from-latest", "from-a-time", "clicks", "rows")}
    for name in ("from-latest", "from-a-time"):
        topics[name].send("old", timestamp=THEN - 1, partition=1)
    topics["from-a-time"].send("recent", timestamp=THEN, partition=1)
    starts = {"from-latest": "latest", "from-a-time": datetime.fromtimestamp(THEN / 1000, UTC)}
    with registry({"/schemas/ids/1": {"schema": json.dumps(CLICK)}}) as server:
        clicks = {"topic": "clicks", "format": "avro", "fields": {"user": "visitor"}}
        models = {
            "clicks": {"rank": 2, "follow": [clicks | server.settings]},
            "words": {
                "app": "wordcount",
                "follow": [{"topic": t, "format": "oryx", "start": s} for t, s in starts.items()],
            },
            "rows": {"app": "kmeans", "k": 2, "follow": [{"topic": "rows", "format": "json"}]},
        }
        folder = tmp_path_factory.mktemp("follow")
        import_with(folder, kafka, models)
        with deployed(folder, {}, kafka, ray_cluster) as site:
            yield site, topics, server


def problems(model):
    return " ".join(model.status()["problems"])


def test_a_topic_is_waited_for_and_may_be_compacted_and_transactional(followed, kafka):
    site = followed[0]
    model = site["default"]
    eventually(lambda: "topic later does not exist" in problems(model))
    model.post("ingest", "http,i\n")
    assert model.train()["events"] == 1
    assert "later" not in AdminClient(site.kafka).list_topics(timeout=10).topics

    topic = Topic(kafka, "later", **{"cleanup.policy": "compact"})
    topic.send("a\\,b,i", None, "bad", '["c","i",2,1600000000000]', timestamp=THEN)
    producer = Producer(topic.options | {"transactional.id": "shop"})
    producer.init_transactions(30)
    for user, end in [("no", producer.abort_transaction), ("yes", producer.commit_transaction)]:
        producer.begin_transaction()
        producer.produce("later", f"{user},i", "key", partition=1, timestamp=THEN)
        producer.flush(30)
        end(30)
    assert model.train()["events"] == 4
    times = {row["user"]: row["time"].timestamp() * 1000 for row in model.archived(4)[1:]}
    assert times == {"a,b": THEN, "c": 1600000000000, "yes": THEN}
    [letter] = [each["value"] for each in model.tail("dead-letters")]
    assert (letter["topic"], letter["offset"], model.status()["dead_letters"]) == ("later", 2, 1)
    becomes(lambda: problems(model), "")
    assert model.status()["notices"] == []

    topic.send(*taste_groups().splitlines())
    model.train()
    assert site.http.get("/recommend/u0?howMany=1").text.startswith("g0-0,")


def test_a_topic_can_start_at_its_end_or_at_a_time(followed):
    site, topics, _ = followed
    model = site["words"]
    assert model.train()["events"] == 1
    topics["from-latest"].send("new", partition=1)
    becomes(lambda: model.get("count"), {"recent": 1, "new": 1})


def test_a_registry_that_is_away_is_waited_for(followed):
    site, topics, server = followed
    model, server.failure = site["clicks"], 503
    topics["clicks"].send(*(framed(1, CLICK, {"visitor": n, "item": "i"}) for n in range(100)))
    eventually(lambda: "schema registry" in problems(model))
    server.failure = None
    assert [row["user"] for row in model.archived(100)] == list(map(str, range(100)))
    assert model.status()["dead_letters"] == 0
    becomes(lambda: problems(model), "")


def test_a_table_takes_its_columns_from_a_topic_whose_first_record_is_bad(followed):
    site, topics, _ = followed
    model = site["rows"]
    topics["rows"].send("not JSON")
    eventually(lambda: "gives the model its columns" in problems(model))
    topics["rows"].send(*(json.dumps({"x": n / 2}) for n in range(50)), partition=1)
    assert model.train()["events"] == 50
    assert [column["name"] for column in model.get("model")["columns"]] == ["x"]
    assert model.status()["dead_letters"] == 1
