-- A virtual table may show the rows of another, as a view does.
SELECT CASE
	WHEN type = 'table' AND sql LIKE 'CREATE VIRTUAL%' THEN 'view'
	WHEN type = 'table' AND sql LIKE '%CONFLICT%REPLACE%' THEN 'unruly'
	ELSE type END, 'main', tbl_name, '', ''
FROM sqlite_master WHERE type IN ('table', 'view', 'trigger');

-- The types follow SQLite's rules of affinity. Collations that a program adds can hold anything equal.
WITH tables AS (SELECT name, upper(sql) AS sql FROM sqlite_master WHERE type = 'table' AND sql NOT LIKE 'CREATE VIRTUAL%')
SELECT 'key', 'main', t.name, c.name, CASE
	WHEN c.type LIKE '%INT%' THEN 'integer'
	WHEN replace(replace(t.sql, 'COLLATE NOCASE', ''), 'COLLATE RTRIM', '') LIKE '%COLLATE%' THEN ''
	WHEN c.type LIKE '%CHAR%' OR c.type LIKE '%TEXT%' OR c.type LIKE 'UUID' THEN 'text'
	ELSE '' END
FROM tables t, pragma_table_info(t.name) c WHERE c.pk > 0
UNION
SELECT 'unique', 'main', t.name, '', '' FROM tables t, pragma_index_list(t.name) i WHERE i."unique" AND i.origin <> 'pk'
UNION
SELECT 'cascade', 'main', k."table", '', t.name
FROM tables t, pragma_foreign_key_list(t.name) k WHERE k.on_delete NOT IN ('RESTRICT', 'NO ACTION')
UNION
SELECT 'cascade', 'main', k."table", c.name, t.name
FROM tables t, pragma_foreign_key_list(t.name) k, pragma_table_info(k."table") c
WHERE k.on_update NOT IN ('RESTRICT', 'NO ACTION') AND (lower(c.name) = lower(k."to") OR k."to" IS NULL AND c.pk > 0);
