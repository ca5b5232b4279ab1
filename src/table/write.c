/*
 * write.c
 *	  Writing the extension's tables.
 *
 * Writes go through the executor's routines for logical replication, so that
 * whatever a superuser has added (indexes, constraints, triggers) is honoured.
 * Triggers run as the calling role, as they would for an ordinary statement.
 * When nothing has been added, inserts and deletes skip the executor.  Each
 * write is a command of its own, which the next one sees.
 */
#include "postgres.h"

#include "access/tableam.h"
#include "access/xact.h"
#include "commands/trigger.h"
#include "storage/lmgr.h"
#include "utils/snapmgr.h"

#include "base/compat.h"
#include "table/table.h"

typedef struct Statement
{
	EState *estate;
	ResultRelInfo *target;
	EPQState recheck;
	MemoryContext caller;
} Statement;

static void
prepare_to_write(IdemTable *table)
{
	PreventCommandIfReadOnly("a write to " IDEM_SCHEMA);
	if (!table->written && table->lockmode < RowExclusiveLock)
		LockRelationOid(RelationGetRelid(table->relation), RowExclusiveLock);
	table->written = true;
}

static void
begin_executor_write(Statement *statement, Relation relation, CmdType command)
{
	const TriggerDesc *triggers = relation->trigdesc;
	Bitmapset *updated = NULL;
	RangeTblEntry *entry;
	EState *estate;

	if (triggers && (triggers->trig_insert_new_table || triggers->trig_update_old_table ||
					 triggers->trig_update_new_table || triggers->trig_delete_old_table))
		ereport(ERROR,
				errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
				errmsg("a trigger on %s.%s has a transition table",
					   IDEM_SCHEMA,
					   RelationGetRelationName(relation)),
				errhint("Use a FOR EACH ROW trigger without REFERENCING."));

	statement->estate = estate = CreateExecutorState();
	statement->caller = MemoryContextSwitchTo(estate->es_query_cxt);

	entry = makeNode(RangeTblEntry);
	entry->rtekind = RTE_RELATION;
	entry->relid = RelationGetRelid(relation);
	entry->relkind = RELKIND_RELATION;
	entry->rellockmode = RowExclusiveLock;
	if (command == CMD_UPDATE)
		updated = bms_add_range(NULL,
								1 - FirstLowInvalidHeapAttributeNumber,
								RelationGetNumberOfAttributes(relation) -
									FirstLowInvalidHeapAttributeNumber);
	idem_init_range_table(estate, entry, updated);

	statement->target = makeNode(ResultRelInfo);
	InitResultRelInfo(statement->target, relation, 1, NULL, 0);
	ExecOpenIndices(statement->target, false);
	estate->es_opened_result_relations = list_make1(statement->target);
	estate->es_output_cid = GetCurrentCommandId(true);
	estate->es_snapshot = GetActiveSnapshot();
	idem_init_recheck(&statement->recheck, estate);
	AfterTriggerBeginQuery();
}

static void
end_executor_write(Statement *statement)
{
	AfterTriggerEndQuery(statement->estate);
	EvalPlanQualEnd(&statement->recheck);
	ExecCloseResultRelations(statement->estate);
	ExecResetTupleTable(statement->estate->es_tupleTable, false);
	MemoryContextSwitchTo(statement->caller);
	FreeExecutorState(statement->estate);
	CommandCounterIncrement();
}

/* Columns that the code does not know keep their old values, or are NULL in a new row. */
static void
fill_slot(TupleTableSlot *slot, const IdemTableDef *def, const IdemField *fields,
		  TupleTableSlot *old)
{
	for (int i = 0; i < slot->tts_tupleDescriptor->natts; i++)
	{
		slot->tts_isnull[i] = true;
		slot->tts_values[i] = old ? slot_getattr(old, i + 1, &slot->tts_isnull[i]) : (Datum) 0;
	}
	for (int i = 0; i < def->ncolumns; i++)
	{
		Assert(fields[i].type == def->columns[i].type);
		slot->tts_values[def->attnums[i] - 1] = fields[i].value;
		slot->tts_isnull[def->attnums[i] - 1] = fields[i].isnull;
	}
	ExecStoreVirtualTuple(slot);
	ItemPointerSetInvalid(&slot->tts_tid);
}

/* A BEFORE trigger can cancel a write, and a key that is silently not stored charges twice. */
static void
check_written(const IdemTable *table, bool written)
{
	if (!written)
		ereport(ERROR,
				errcode(ERRCODE_TRIGGERED_ACTION_EXCEPTION),
				errmsg("a trigger on %s.%s cancelled a write", IDEM_SCHEMA, table->def->name),
				errhint("Have the trigger return the row."));
}

/* Lock a version for writing.  Return NULL if it is gone or, unless we wait, in use. */
static TupleTableSlot *
lock_version(IdemTable *table, ItemPointer version, bool wait)
{
	TupleTableSlot *slot = table_slot_create(table->relation, NULL);
	TM_FailureData failure;

	if (table_tuple_lock(table->relation,
						 version,
						 GetActiveSnapshot(),
						 slot,
						 GetCurrentCommandId(true),
						 LockTupleExclusive,
						 wait ? LockWaitBlock : LockWaitSkip,
						 0,
						 &failure) == TM_Ok)
		return slot;
	ExecDropSingleTupleTableSlot(slot);
	return NULL;
}

/* Return false, having done nothing, if the executor has a NOT NULL violation to report. */
static bool
insert_without_executor(IdemTable *table, const IdemField *fields)
{
	const IdemTableDef *def = table->def;
	TupleDesc description = RelationGetDescr(table->relation);
	TupleTableSlot *row;

	for (int i = 0; i < def->ncolumns; i++)
		if (fields[i].isnull && TupleDescAttr(description, def->attnums[i] - 1)->attnotnull)
			return false;

	row = MakeSingleTupleTableSlot(description, &TTSOpsVirtual);
	fill_slot(row, def, fields, NULL);
	simple_table_tuple_insert(table->relation, row);

	for (int i = 0; i < def->nindexes; i++)
	{
		Relation index = index_open(def->index_oids[i], RowExclusiveLock);
		Datum values[IDEM_MAX_INDEX_COLUMNS];
		bool nulls[IDEM_MAX_INDEX_COLUMNS];

		for (int j = 0; j < def->indexes[i].ncolumns; j++)
		{
			values[j] = fields[def->indexes[i].columns[j]].value;
			nulls[j] = fields[def->indexes[i].columns[j]].isnull;
		}

		/* A btree has no use for the last argument. */
		(void) index_insert(index,
							values,
							nulls,
							&row->tts_tid,
							table->relation,
							index->rd_index->indisunique ? UNIQUE_CHECK_YES : UNIQUE_CHECK_NO,
							false,
							NULL);
		index_close(index, NoLock);
	}
	ExecDropSingleTupleTableSlot(row);
	CommandCounterIncrement();
	return true;
}

void
idem_table_insert(IdemTable *table, const IdemField *fields)
{
	Statement statement;
	TupleTableSlot *row;

	/*
	 * Take the lock for writing before asking whether the table is plain.
	 * Acquiring it may reveal an index or a trigger that was added since the
	 * table was opened, which an insert without the executor would miss.
	 */
	prepare_to_write(table);
	if (table->def->verified && table->def->plain && insert_without_executor(table, fields))
		return;

	begin_executor_write(&statement, table->relation, CMD_INSERT);
	row = table_slot_create(table->relation, &statement.estate->es_tupleTable);
	fill_slot(row, table->def, fields, NULL);

	ExecBSInsertTriggers(statement.estate, statement.target);
	ExecSimpleRelationInsert(statement.target, statement.estate, row);
	check_written(table, ItemPointerIsValid(&row->tts_tid));
	ExecASInsertTriggers(statement.estate, statement.target, NULL);
	end_executor_write(&statement);
}

/*
 * Replace a version that a scan found under the snapshot that is still active.
 * Return false if another transaction has changed it or, unless we wait, is
 * changing it.
 */
bool
idem_table_update(IdemTable *table, ItemPointer version, const IdemField *fields, bool wait)
{
	Statement statement;
	TupleTableSlot *old;
	TupleTableSlot *row;

	prepare_to_write(table);
	old = lock_version(table, version, wait);
	if (old == NULL)
		return false;

	begin_executor_write(&statement, table->relation, CMD_UPDATE);
	row = table_slot_create(table->relation, &statement.estate->es_tupleTable);
	fill_slot(row, table->def, fields, old);

	ExecBSUpdateTriggers(statement.estate, statement.target);
	ExecSimpleRelationUpdate(statement.target, statement.estate, &statement.recheck, old, row);
	check_written(table, ItemPointerIsValid(&row->tts_tid));
	ExecASUpdateTriggers(statement.estate, statement.target, NULL);
	end_executor_write(&statement);
	ExecDropSingleTupleTableSlot(old);
	return true;
}

/* Delete a version, on the same terms. */
bool
idem_table_delete(IdemTable *table, ItemPointer version, bool wait)
{
	Statement statement;
	TupleTableSlot *old;

	prepare_to_write(table);

	/* Without triggers there is nothing to honour, and no need to lock the row first. */
	if (table->relation->trigdesc == NULL)
	{
		TM_Result result;

		CheckCmdReplicaIdentity(table->relation, CMD_DELETE);
		result = idem_tuple_delete(table->relation,
								   version,
								   GetCurrentCommandId(true),
								   GetActiveSnapshot(),
								   wait);
		CommandCounterIncrement();

		/*
		 * A delete that may not wait gives up at any lock on the row, even
		 * this transaction's own, which an update leaves on the new version.
		 * lock_version() can tell the two apart.
		 */
		if (result != TM_BeingModified)
			return result == TM_Ok;
	}

	old = lock_version(table, version, wait);
	if (old == NULL)
		return false;

	begin_executor_write(&statement, table->relation, CMD_DELETE);
	ExecBSDeleteTriggers(statement.estate, statement.target);
	ExecSimpleRelationDelete(statement.target, statement.estate, &statement.recheck, old);
	check_written(table, !table_tuple_satisfies_snapshot(table->relation, old, SnapshotSelf));
	ExecASDeleteTriggers(statement.estate, statement.target, NULL);
	end_executor_write(&statement);
	ExecDropSingleTupleTableSlot(old);
	return true;
}
