-- Written by `counterfoil tables`. In this folder, run: duckdb -init views.sql
--
-- A goal that has changed is in several runs. These views have only the rows of its latest.

create or replace view goals as
select * from read_parquet('runs/*/goals.parquet', union_by_name = true)
qualify row_number() over (partition by goal order by run desc) = 1;

create or replace view handovers as
select * from read_parquet('runs/*/handovers.parquet', union_by_name = true) semi join goals using (goal, run);

create or replace view calls as
select * from read_parquet('runs/*/calls.parquet', union_by_name = true) semi join goals using (goal, run);

create or replace view findings as
select * from read_parquet('runs/*/findings.parquet', union_by_name = true) semi join goals using (goal, run);

create or replace view content as
select * from read_parquet('runs/*/content.parquet', union_by_name = true) semi join goals using (goal, run);

-- Every cost once: that of each call, and each agent's own price.
create or replace view spend as
select goal, event, time, agent, agent_version, cost, currency, input_tokens, output_tokens
from (from calls union all by name from handovers)
where cost > 0 or input_tokens > 0 or output_tokens > 0;
