from tocsin.server.limits import TokenBucket, TokenBuckets


def test_a_bucket_refills_at_its_rate_up_to_its_burst():
    now = [0.0]
    bucket = TokenBucket(10, 20, lambda: now[0])
    assert (bucket.take(20), bucket.take(5)) == (0, 0.5)
    now[0] = 0.5
    assert bucket.take(5) == 0
    now[0] = 1000
    assert (bucket.take(20), bucket.take(1)) == (0, 0.1)


def test_a_cost_above_the_burst_passes_once_and_is_paid_off():
    bucket = TokenBucket(10, 20, lambda: 0)
    assert (bucket.take(50), bucket.take(10)) == (0, 4)


def test_buckets_are_separate_and_the_least_recent_is_forgotten():
    buckets = TokenBuckets(1e-9, 1, most=2)
    waited = [buckets.take(key) > 0 for key in "abacab"]
    assert waited == [False, False, True, False, True, False]
