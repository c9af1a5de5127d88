SELECT CASE
	WHEN table_type = 'VIEW' OR engine IN ('MRG_MyISAM', 'FEDERATED') THEN 'view'
	WHEN engine IN ('InnoDB', 'RocksDB') THEN 'table'
	ELSE 'unruly' END, table_schema, table_name, '', ''
FROM information_schema.tables WHERE table_schema = DATABASE();

-- Outside strict mode, a key that does not fit is stored as another value.
SELECT 'key', table_schema, table_name, column_name, CASE
	WHEN @@sql_mode NOT LIKE '%STRICT%' OR extra LIKE '%STORED%' THEN ''
	WHEN data_type IN ('tinyint', 'smallint', 'mediumint', 'int', 'bigint') THEN 'integer'
	WHEN data_type IN ('char', 'varchar', 'uuid') THEN 'text'
	ELSE '' END
FROM information_schema.columns WHERE table_schema = DATABASE() AND column_key = 'PRI';

-- A primary key on a column's prefix makes different values conflict, as a second unique key does.
SELECT DISTINCT 'unique', table_schema, table_name, '', ''
FROM information_schema.statistics
WHERE table_schema = DATABASE() AND non_unique = 0 AND (index_name <> 'PRIMARY' OR sub_part IS NOT NULL);

SELECT DISTINCT 'trigger', trigger_schema, event_object_table, '', ''
FROM information_schema.triggers WHERE trigger_schema = DATABASE();

SELECT 'cascade', constraint_schema, referenced_table_name, '', table_name
FROM information_schema.referential_constraints
WHERE constraint_schema = DATABASE() AND delete_rule NOT IN ('RESTRICT', 'NO ACTION');

SELECT 'cascade', k.table_schema, k.referenced_table_name, k.referenced_column_name, k.table_name
FROM information_schema.referential_constraints r
JOIN information_schema.key_column_usage k ON k.constraint_name = r.constraint_name AND k.table_name = r.table_name
WHERE r.constraint_schema = DATABASE() AND k.table_schema = DATABASE() AND k.referenced_column_name IS NOT NULL
	AND r.update_rule NOT IN ('RESTRICT', 'NO ACTION');

SELECT 'function', '', routine_name, '', IF(sql_data_access IN ('NO SQL', 'READS SQL DATA'), 'reads', 'writes')
FROM information_schema.routines WHERE routine_schema = DATABASE() AND routine_type = 'FUNCTION';
