-- Only new tables, so that no append waits. Instants are microseconds since 1970.

create table tocsin.upkeep (
    only_row boolean primary key default true check (only_row),
    -- Erasures from this instant on are carried out in `events`.
    began bigint not null default (extract(epoch from now()) * 1000000)::bigint,
    -- The last position that was searched for erasures, and the latest commit time up to it.
    searched bigint not null default 0,
    searched_at bigint not null default 0,
    -- The time of the newest saved event that was pruned.
    pruned_at bigint not null default 0
);
insert into tocsin.upkeep default values;

-- Events that reached Kafka by another way, and must outlive it. They are never mirrored.
create table tocsin.saved (
    digest bytea primary key,
    number bigint generated always as identity,
    at bigint not null,
    format smallint not null default 1,
    parser_version smallint,
    workspace bytea,
    -- Null for an event that `events` holds without an ID, and that is therefore not to be saved.
    body bytea
);
create unique index saved_order on tocsin.saved (at, number);

-- For each partition of the events topic: the last record that was searched for such events.
create table tocsin.saved_cursors (
    partition integer primary key,
    record_offset bigint not null,
    digest text not null,
    at bigint not null
);

create table tocsin.erasures (
    digest bytea primary key,
    -- Its place: `number` is that of a saved event, or else a position.
    at bigint not null,
    is_saved boolean not null,
    number bigint not null,
    workspace bytea not null,
    stand_in text not null,
    -- Null once no row up to the erasure has it.
    user_id bytea,
    done boolean not null default false
);
create index erasures_waiting on tocsin.erasures (at) where not done;
create index erasures_of on tocsin.erasures (stand_in);

-- The fingerprints that a row of `events` had before a person was taken out of it.
create table tocsin.scrubbed (
    position bigint,
    fingerprint text,
    primary key (position, fingerprint)
);
