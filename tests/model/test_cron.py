"""When a cron expression fires, especially as the clocks change."""

from datetime import UTC, date, datetime, timedelta
from itertools import islice, pairwise, takewhile
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pumphouse import InvalidInput
from pumphouse.model import cron
from tests.support.properties import accepted, any_text, seeded, texts_made_of

ZONES = ["UTC", "America/New_York", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]

instants = st.datetimes(datetime(2020, 1, 1), datetime(2040, 1, 1), timezones=st.just(UTC))


def local_ticks(expression, zone, since, until):
    zone = ZoneInfo(zone)
    start, end = (datetime.fromisoformat(each).replace(tzinfo=zone) for each in (since, until))
    ticks = cron.ticks(expression, zone.key, start - timedelta(seconds=1))
    return [tick.astimezone(zone) for tick in takewhile(lambda tick: tick < end, ticks)]


def test_time_that_spring_skips_fires_as_the_clocks_go_forward():
    ticks = local_ticks("30 2 * * *", "America/Chicago", "2027-03-13", "2027-03-16")

    assert [f"{tick:%d %H:%M %Z}" for tick in ticks] == [
        "13 02:30 CST",
        "14 03:00 CDT",
        "15 02:30 CDT",
    ]


@pytest.mark.parametrize("seconds", ["", "15 "])
def test_daily_fires_once_every_day_and_hourly_once_every_hour_of_a_year(seconds):
    year = ("America/New_York", "2027-01-01", "2028-01-01")
    daily = local_ticks(f"{seconds}30 1 * * *", *year)
    hourly = [tick.date() for tick in local_ticks(f"{seconds}0 * * * *", *year)]

    assert [tick.date() for tick in daily] == [date(2027, 1, 1) + timedelta(n) for n in range(365)]
    assert (hourly.count(date(2027, 11, 7)), hourly.count(date(2027, 3, 14))) == (25, 23)
    assert len(hourly) == 365 * 24


@pytest.mark.parametrize("zone", ["America/Santiago", "Australia/Lord_Howe"])
def test_weekly_midnight_advances_where_clocks_change_at_odd_times(zone):
    ticks = list(islice(cron.ticks("0 0 * * 0", zone, datetime(2022, 8, 1, tzinfo=UTC)), 500))

    assert len(ticks) == 500
    for before, after in pairwise(ticks):
        assert abs(after - before - timedelta(weeks=1)) <= timedelta(hours=1)


@pytest.mark.parametrize(
    ("zone", "change"),
    [
        ("America/New_York", "2027-03-14T07:00Z"),
        ("America/New_York", "2027-11-07T06:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T15:00Z"),
        ("Australia/Lord_Howe", "2027-10-02T15:30Z"),
        ("America/Santiago", "2022-09-11T04:00Z"),
        ("America/Santiago", "2023-04-02T03:00Z"),
    ],
)
def test_next_tick_is_the_same_from_wherever_in_a_clock_change_it_is_asked_for(zone, change):
    start = datetime.fromisoformat(change) - timedelta(hours=3)
    for expression in (
        *("30 1 * * *", "45 1,2 * * *", "15 2 * * *", "0 0 * * *", "30 23 * * *", "10 0 3 * * *"),
        *("0 * * * *", "*/20 * * * *", "*/20 1-2 * * *", "0 */2 * * *", "30 */15 * * * *"),
    ):
        ticks = list(islice(cron.ticks(expression, zone, start), 40))
        for now in (
            start + timedelta(minutes=5 * n, seconds=s) for n in range(72) for s in (0, 20)
        ):
            expected = next(tick for tick in ticks if tick > now)
            assert next(cron.ticks(expression, zone, now)) == expected, (expression, now)


def test_six_fields_put_seconds_first():
    ticks = cron.ticks("*/20 5 * * * *", "UTC", datetime(2030, 1, 1, 0, 5, 20, tzinfo=UTC))

    assert [f"{tick:%H:%M:%S}" for tick in islice(ticks, 2)] == ["00:05:40", "01:05:00"]


@pytest.mark.parametrize(
    ("expression", "zone", "message"),
    [
        ("0 0 30 2 *", "UTC", "not valid"),
        ("0 0 31 2,4 *", "UTC", "not valid"),
        ("60 * * * *", "UTC", "bad minute"),
        ("60 * * * * *", "UTC", "bad second"),
        ("*/0 * * * *", "UTC", "not valid"),
        ("* * * *", "UTC", "has 4 fields"),
        ("² * * * *", "UTC", "not valid"),
        ("* * * * *", "Mars/Olympus", "IANA"),
        ("* * * * *", "../etc", "IANA"),
        ("* * * * *", "America", "IANA"),
    ],
)
def test_impossible_expression_or_unknown_zone_is_refused(expression, zone, message):
    with pytest.raises(InvalidInput, match=message):
        cron.checked_expression(expression, zone)


@seeded
@given(
    st.lists(
        st.sampled_from(["*", "*", "1", "*/2"])
        | texts_made_of(*"*/-,#LW?0157", "31", "60", "MON", "FEB").map(lambda field: field[:5]),
        min_size=4,
        max_size=7,
    ),
    st.sampled_from(ZONES) | any_text,
    instants,
)
def test_any_cron_text_gives_rising_times_or_is_refused(fields, zone, after):
    times = accepted(lambda: list(islice(cron.ticks(" ".join(fields), zone, after), 3)))
    assert all(earlier < later for earlier, later in pairwise([after, *(times or ())]))


@seeded
@given(st.integers(0, 59), st.integers(0, 23), st.sampled_from(ZONES), instants)
def test_daily_schedule_fires_once_on_each_local_day(minute, hour, zone, after):
    ticks = islice(cron.ticks(f"{minute} {hour} * * *", zone, after), 8)
    local = [tick.astimezone(ZoneInfo(zone)) for tick in ticks]
    assert {b.date() - a.date() for a, b in pairwise(local)} == {timedelta(days=1)}
    # A change of the clocks can skip the local time of one tick.
    assert sum((each.hour, each.minute) == (hour, minute) for each in local) >= 7


@seeded
@given(
    st.sampled_from(["*/20 * * * * *", "30 1 * * *", "0 * * * *"]), st.sampled_from(ZONES), instants
)
def test_schedule_resumes_from_any_of_its_ticks_without_a_gap_or_a_repeat(text, zone, after):
    first, *rest = islice(cron.ticks(text, zone, after), 4)
    assert list(islice(cron.ticks(text, zone, first), 3)) == rest
