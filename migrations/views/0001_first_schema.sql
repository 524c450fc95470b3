-- Every request and every priced tool call.
CREATE VIEW charges AS
SELECT task_id, intent_id, pool, role, phase, model, status, started_at, CAST(date(started_at) AS TEXT) AS day,
       1 AS turns, input_tokens + output_tokens AS tokens, cost_nanousd
FROM llm_usage
UNION ALL
SELECT task_id, intent_id, pool, NULL, NULL, NULL, status, started_at, CAST(date(started_at) AS TEXT),
       0, CAST(0 AS BIGINT), cost_nanousd
FROM tool_calls WHERE cost_nanousd <> 0;

-- The casts below keep Postgres from widening sums and quotients to NUMERIC.
CREATE VIEW task_spend AS
SELECT t.id AS task_id, t.status, t.pool, t.created_at,
       CAST(coalesce(sum(c.turns), 0) AS BIGINT) AS turns,
       CAST(coalesce(sum(c.tokens), 0) AS BIGINT) AS tokens,
       CAST(sum(c.cost_nanousd) AS DOUBLE PRECISION) / 1e9 AS usd,
       t.cap_turns, t.cap_tokens, CAST(t.cap_nanousd AS DOUBLE PRECISION) / 1e9 AS cap_usd, t.goal
FROM tasks t LEFT JOIN charges c ON c.task_id = t.id
GROUP BY t.id;

CREATE VIEW intent_spend AS
SELECT c.task_id, c.intent_id, i.status, CAST(sum(c.turns) AS BIGINT) AS turns, CAST(sum(c.tokens) AS BIGINT) AS tokens,
       CAST(sum(c.cost_nanousd) AS DOUBLE PRECISION) / 1e9 AS usd, i.description
FROM charges c LEFT JOIN intents i ON i.id = c.intent_id
GROUP BY c.task_id, c.intent_id, i.id;

CREATE VIEW model_spend AS
SELECT provider, model, count(*) AS turns, CAST(sum(input_tokens + output_tokens) AS BIGINT) AS tokens,
       CAST(sum(cache_read_tokens) AS BIGINT) AS cache_read_tokens,
       CAST(sum(cost_nanousd) AS DOUBLE PRECISION) / 1e9 AS usd,
       CAST(sum(cache_saved_nanousd) AS DOUBLE PRECISION) / 1e9 AS cache_saved_usd
FROM llm_usage
GROUP BY provider, model;

CREATE VIEW daily_spend AS
SELECT day, pool, CAST(sum(turns) AS BIGINT) AS turns, CAST(sum(tokens) AS BIGINT) AS tokens,
       CAST(sum(cost_nanousd) AS DOUBLE PRECISION) / 1e9 AS usd
FROM charges
GROUP BY day, pool;

-- Requests that were billed above their hold.
CREATE VIEW overruns AS
SELECT task_id, id, intent_id, model, started_at,
       input_tokens + output_tokens AS tokens, held_tokens, cost_nanousd, held_nanousd
FROM llm_usage
WHERE input_tokens + output_tokens > held_tokens OR cost_nanousd > held_nanousd;
