-- An event is written once, to `events`. Its commit adds a row to `pending`, which the mirror
-- exchanges for one in `positions`. So the wide rows are never updated.

create table tocsin.log (
    only_row boolean primary key default true check (only_row),
    log_id uuid not null default gen_random_uuid(),
    -- The position after which this log_id began.
    epoch_start bigint not null default 0,
    -- Trails the true cursor, which is in Kafka.
    mirrored bigint not null default 0
);
insert into tocsin.log default values;

create table tocsin.events (
    row_id bigint generated always as identity primary key,
    format smallint not null default 1,
    workspace text collate "C" not null,
    source text collate "C",
    event_id text collate "C",
    producer text,
    -- Far above an event's limit, and within a Kafka record's: no row can block the mirror.
    body bytea not null check (octet_length(body) <= 4194304)
);
create unique index events_once on tocsin.events (workspace, source, event_id)
    where event_id is not null;

create table tocsin.pending (
    -- The sequence must keep `cache 1`, or sessions would take numbers out of order.
    commit_order bigint generated always as identity primary key,
    row_id bigint not null,
    xid xid8 not null default pg_current_xact_id(),
    committed_at timestamptz not null default clock_timestamp()
) with (
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    -- Truncation would take a lock that appends wait for.
    vacuum_truncate = false
);
create index pending_xid on tocsin.pending (xid);

create table tocsin.positions (
    position bigint primary key,
    row_id bigint not null,
    committed_at timestamptz not null
);

-- The inventory. While it is empty, anybody may append anything.
create table tocsin.producers (
    name text primary key,
    events text[] not null,
    owner text not null check (owner in ('store', 'caller')),
    notify boolean not null
);

create function tocsin.take_commit_order() returns trigger
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    insert into tocsin.pending (row_id) values (new.row_id);
    return null;
end $$;

-- Deferred, so that a message which commits after a revocation is also numbered after it.
create constraint trigger take_commit_order after insert on tocsin.events
    deferrable initially deferred for each row execute function tocsin.take_commit_order();

create function tocsin.refuse(field text, cause text) returns void language plpgsql as $$
begin
    raise exception '%: %', field, cause using errcode = 'TC001', column = field;
end $$;

-- Returns a receipt for tocsin.emit, or null if the event had been appended before.
create function tocsin.append(event text, producer text default null) returns bigint
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
declare
    readable text := event;
    document jsonb;
    field text;
    added text := '';
    declared tocsin.producers;
    event_type text;
    new_id text;
    bytes bytea;
    receipt bigint;
begin
    if current_setting('session_replication_role') = 'replica' then
        raise exception 'tocsin.append needs triggers, and session_replication_role is replica';
    end if;
    if strpos(event, E'\\u') > 0 then
        -- jsonb refuses NUL and half an emoji, and neither may cost the message.
        -- Whole pairs are hidden meanwhile, since a lookbehind would take quadratic time.
        readable := replace(event, E'\\\\', E'\\u005c');
        readable := regexp_replace(
            readable, $re$\\u(d[89ab]..)\\u(d[c-f]..)$re$, E'\x01\\1\x01\\2', 'gi');
        readable := regexp_replace(readable, $re$\\u(?:0000|d[89a-f]..)$re$, E'\\\\ufffd', 'gi');
        readable := replace(readable, chr(1), E'\\u');
    end if;
    document := readable::jsonb;
    if jsonb_typeof(document) is distinct from 'object' then
        perform tocsin.refuse('event', 'must be a JSON object');
    end if;
    if document @? 'strict $.**{16} ? (@.type() == "object" || @.type() == "array")' then
        perform tocsin.refuse('event', 'is nested more than 16 levels deep');
    end if;
    foreach field in array array['type', 'id', 'workspace', 'source'] loop
        continue when document ->> field is null;
        if jsonb_typeof(document -> field) <> 'string' and document ->> field !~ '^-?[0-9]+$' then
            perform tocsin.refuse(field, 'must be a string or an integer');
        elsif document ->> field = '' and field <> 'source' then
            perform tocsin.refuse(field, 'must not be empty');
        elsif octet_length(document ->> field) > 256 then
            perform tocsin.refuse(field, format(
                'is %s bytes long, and the limit is 256', octet_length(document ->> field)));
        elsif readable <> event and strpos((document -> field)::text, chr(65533)) > 0 then
            perform tocsin.refuse(field, 'must not hold NUL or half a surrogate pair');
        end if;
    end loop;
    event_type := lower(document ->> 'type' collate "C");
    if event_type is null then
        perform tocsin.refuse('type', 'is required');
    elsif jsonb_typeof(document -> 'data') is distinct from 'object' then
        perform tocsin.refuse('data', 'must be an object');
    elsif document ->> 'time' !~ '^.{10}[Tt ][0-9:.]{8,} ?([Zz]|[+-][0-9:]+)$' then
        perform tocsin.refuse('time', 'must be an RFC 3339 time with an offset');
    end if;

    select * into declared from tocsin.producers where name = append.producer;
    if not found and exists (select from tocsin.producers) then
        raise exception '%', case
            when producer is null then 'an inventory is in force, so the producer must be named'
            else format('producer %L is not in the inventory', producer)
        end using errcode = 'TC002', hint = 'Declare it in producers.toml and run tocsin migrate.';
    elsif event_type <> all (coalesce(declared.events, array[event_type])) then
        raise exception 'producer % does not declare %', quote_literal(producer), event_type
            using errcode = 'TC002', hint = 'Declare it in producers.toml and run tocsin migrate.';
    end if;
    if not declared.notify and event_type = 'message.created' then
        event := jsonb_set(document, '{data,origin}', '"system"');
    end if;

    new_id := document ->> 'id';
    if new_id is null then
        new_id := gen_random_uuid();
        added := format(',"id":"%s"', new_id);
    end if;
    if document ->> 'time' is null then
        added := added || to_char(clock_timestamp() at time zone 'UTC',
            '",\"time\":\""YYYY-MM-DD"T"HH24:MI:SS.US"Z\""');
    end if;
    if added <> '' then
        event := left(rtrim(event, E' \t\r\n'), -1) || added || '}';
    end if;
    bytes := convert_to(event, 'UTF8');
    if octet_length(bytes) > 524288 then
        perform tocsin.refuse('event', format(
            'is %s bytes long, and the limit is 524288', octet_length(bytes)));
    end if;

    insert into tocsin.events (workspace, source, event_id, producer, body)
    values (coalesce(document ->> 'workspace', 'default'), coalesce(document ->> 'source', ''),
            new_id, append.producer, bytes)
    on conflict (workspace, source, event_id) where event_id is not null do nothing
    returning row_id into receipt;
    if receipt is null or declared.owner = 'caller' then
        return receipt;
    end if;
    perform pg_notify('tocsin', '');
    return 0;  -- no row has this number, so emitting it does nothing
end $$;

create function tocsin.append(event jsonb, producer text default null) returns bigint
language sql return tocsin.append(event::text, producer);

create function tocsin.append(event json, producer text default null) returns bigint
language sql return tocsin.append(event::text, producer);

-- Wakes the mirror, unless the receipt's transaction was rolled back.
create function tocsin.emit(receipt bigint) returns boolean
language plpgsql security definer set search_path = pg_catalog, pg_temp as $$
begin
    perform pg_notify('tocsin', '') from tocsin.events where row_id = receipt;
    return found;
end $$;

revoke all on all functions in schema tocsin from public;
