"""With a real embedding model. The pairs are model-labelled."""

import asyncio
import functools
import time
import uuid

import numpy as np
import pytest

import taskcost
from support.levers import cache_results
from support.needs import missing
from taskcost.control import MemoryStore, RedisStore, Similar, cached_subtask

MODEL, THRESHOLD = "Xenova/all-MiniLM-L6-v2", 0.8
REWORDED = [
    ("How do I reset my password?", "How can I reset my password?"),
    ("How do I reset my password?", "how to reset the password"),
    ("What is your refund policy?", "Could you tell me about the refund policy, please?"),
    ("What's the status of order 1042?", "order 1042 status"),
    ("How do I cancel my subscription?", "What are the steps to cancel my subscription?"),
    ("How much does the premium plan cost?", "What is the price of the premium plan?"),
    ("Can I buy a gift card?", "Is it possible to purchase a gift card?"),
    ("Why can't I log in?", "Why cannot I log in?"),
]
IN_OTHER_WORDS = [
    ("How do I reset my password?", "I forgot my password, how can I reset it?"),
    ("How long does shipping take?", "What is the shipping time?"),
    ("How do I change my email address?", "How can I update my email address?"),
    ("How do I delete my account?", "I want to remove my account, how?"),
]
OTHER_PARTICULARS = [
    ("Where is order 1042?", "Where is order 1043?"),
    ("Where is order AB-77x?", "Where is order AB-77X?"),
    ("Refund $10.50 to the customer", "Refund $105.0 to the customer"),
    ("Is it safe at 5 degrees?", "Is it safe at -5 degrees?"),
    ("Move it from account 12 to account 21", "Move it from account 21 to account 12"),
    ("Is this item refundable?", "Is this item not refundable?"),
    ("Why was I charged?", "Why wasn't I charged?"),
    ("Can I return it with a receipt?", "Can I return it without a receipt?"),
    ("Reset the password of ann@example.com", "Reset the password of anna@example.com"),
]
OTHER_WORDS = [
    ("How do I enable two-factor authentication?", "How do I disable two-factor authentication?"),
    ("Is the red jacket in stock?", "Is the blue jacket in stock?"),
    ("flights from london to paris", "show me flights from paris to london"),
    ("How long does shipping take?", "How long does international shipping take?"),
    ("Is the store open on Monday?", "Is the store open on Tuesday?"),
    ("How do I increase my limit?", "What are the steps for lowering my limit?"),
    ("What is the price for men's boots?", "How much do women's boots cost?"),
    ("What is my email address?", "What is your email address?"),
    ("Am I a premium member?", "What is a premium member?"),
    ("How do I change to the annual plan?", "How do I change the annual plan?"),
    ("How do I transfer to my account?", "How do I transfer my account?"),
    ("What does a router do?", "What is a router?"),
    ("Can I cancel my order?", "Did I cancel my order?"),
    ("Book a table for two people", "Book a table for three people"),
    ("Convert 100 $ to yen", "Convert 100 € to yen"),
    ("rows where x = y", "rows where x != y"),
    ("Ist der Artikel lieferbar?", "Ist der Artikel nicht lieferbar?"),
]


@pytest.fixture(scope="module")
def embed():
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        weights, vocabulary = (hf_hub_download(MODEL, file) for file in ("onnx/model.onnx", "tokenizer.json"))
    except Exception as error:
        missing(f"the embedding model {MODEL} is not available: {error}")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
    tokenizer = Tokenizer.from_file(vocabulary)
    tokenizer.no_padding()

    @functools.cache
    def embedding(text):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        return session.run(None, inputs)[0][0].mean(axis=0)

    return embedding


def echo(similar, **options):
    """A sub-task whose answer shows which question it was worked out for."""
    decorate = cached_subtask("faq", **{"ttl": 600, "fresh": bool, "scope": "all"} | options, similar=similar)
    return decorate(lambda question, language="en": question)


def reused(similar, pairs):
    def second_gets_first(first, second):
        answer = echo(similar)
        return answer(first) == answer(second)

    return [pair for pair in pairs if second_gets_first(*pair)]


def test_a_threshold_alone_would_serve_every_near_miss(embed):
    def cosine(first, second):
        return embed(first) @ embed(second) / np.linalg.norm(embed(first)) / np.linalg.norm(embed(second))

    near_misses = OTHER_PARTICULARS + OTHER_WORDS
    served = sum(cosine(*pair) >= THRESHOLD for pair in near_misses)
    assert served == len(near_misses) == 26


def test_by_default_a_reworded_question_is_a_hit_and_no_near_miss_is_at_any_threshold(embed):
    assert reused(Similar(embed, THRESHOLD), REWORDED) == REWORDED
    assert reused(Similar(embed, 0.01), OTHER_PARTICULARS + OTHER_WORDS) == []
    assert reused(Similar(embed, THRESHOLD), IN_OTHER_WORDS) == []
    assert reused(Similar(embed, 0.9999), REWORDED) == []


def test_confirm_admits_other_words_and_never_other_numbers_or_negations(embed):
    credulous = Similar(embed, THRESHOLD, confirm=lambda question, earlier: True)
    assert reused(credulous, REWORDED + IN_OTHER_WORDS) == REWORDED + IN_OTHER_WORDS
    assert reused(credulous, [*OTHER_PARTICULARS, ("How do I reset my password?", "Do you ship to Peru?")]) == []
    assert reused(Similar(embed, THRESHOLD, confirm=lambda question, earlier: False), IN_OTHER_WORDS) == []


FIRST, SECOND = REWORDED[0]


@pytest.mark.parametrize("where", ["memory", "redis"])
def test_a_similar_hit_obeys_scope_other_arguments_and_staleness(embed, recorded, request, where):
    url = where == "redis" and request.getfixturevalue("redis_url")
    store, valid = RedisStore(url, prefix=uuid.uuid4().hex, timeout=30) if url else MemoryStore(), {FIRST, SECOND}
    answer = echo(Similar(embed, THRESHOLD), store=store, scope=None, fresh=valid.__contains__)
    with taskcost.task("A"):
        assert [answer(FIRST), answer(SECOND), answer(SECOND, "de")] == [FIRST, FIRST, SECOND]
    with taskcost.task("B"):
        assert answer(SECOND) == SECOND
    valid.remove(FIRST)
    with taskcost.task("A"):
        assert answer(SECOND) == SECOND
    assert cache_results(recorded) == ["miss", "similar", "miss", "miss", "stale"]


def test_similar_hits_do_not_lengthen_an_answer_s_life():
    answer, deadline = echo(Similar(lambda text: [1.0], 0.9), ttl=0.1), time.monotonic() + 30
    answer(FIRST)
    while answer(SECOND) == FIRST:
        assert time.monotonic() < deadline


def test_the_embedding_and_checks_may_be_async():
    async def constant(*texts):
        return [1.0]

    @cached_subtask("faq", ttl=600, fresh=constant, scope="all", similar=Similar(constant, 1, confirm=constant))
    async def answer(question):
        return question

    assert [asyncio.run(answer(question)) for question in (FIRST, SECOND)] == [FIRST, FIRST]


@pytest.mark.parametrize("broken", [lambda text: 1 / 0, lambda text: [0.0], lambda text: [float("nan")]])
def test_a_failing_embedding_leaves_an_exact_cache(broken, recorded):
    answer = echo(Similar(broken, 0.9))
    assert [answer(FIRST), answer(SECOND), answer(FIRST)] == [FIRST, SECOND, FIRST]
    assert cache_results(recorded) == ["miss", "miss", "hit"]


def test_a_question_longer_than_a_model_reads_must_match_exactly():
    answer = echo(Similar(lambda text: [1.0], 0.9, confirm=lambda question, earlier: True))
    assert answer("Background. " * 500 + "Approve?") != answer("Background. " * 500 + "Refuse?")
