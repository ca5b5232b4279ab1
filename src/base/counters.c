/*
 * counters.c
 *	  Counters for each database, which last until the server restarts.
 *
 * They exist only if the library is preloaded.  Their shared memory is then
 * allocated as the server starts, so counting cannot fail.  No answer depends
 * on a count, so when every slot is in use one is taken from another database.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"

#include "base/compat.h"
#include "base/counters.h"

#define SLOT_COUNT 1024

typedef struct Slot
{
	Oid database; /* InvalidOid if the slot is free */
	pg_atomic_uint64 counts[IDEM_MAX_COUNTERS];
} Slot;

/* Slots change hands under AddinShmemInitLock, and are searched without it. */
typedef struct Counters
{
	int next_victim;
	Slot slots[SLOT_COUNT];
} Counters;

bool idem_preloaded = false;

static Counters *counters;
static void (*previous_request_hook)(void);
static shmem_startup_hook_type previous_startup_hook;

static void
request_counters(void)
{
	if (previous_request_hook)
		previous_request_hook();
	RequestAddinShmemSpace(sizeof(Counters));
}

static void
allocate_counters(void)
{
	bool found;

	if (previous_startup_hook)
		previous_startup_hook();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	counters = ShmemInitStruct("idempotency", sizeof(Counters), &found);
	if (!found)
	{
		memset(counters, 0, sizeof(Counters));
		for (int i = 0; i < SLOT_COUNT; i++)
			for (int counter = 0; counter < IDEM_MAX_COUNTERS; counter++)
				pg_atomic_init_u64(&counters->slots[i].counts[counter], 0);
	}
	LWLockRelease(AddinShmemInitLock);
}

void
idem_counters_init(void)
{
	idem_preloaded = process_shared_preload_libraries_in_progress;
	if (!idem_preloaded)
		return;

	idem_on_shmem_request(request_counters, &previous_request_hook);
	previous_startup_hook = shmem_startup_hook;
	shmem_startup_hook = allocate_counters;
}

static Slot *
find_slot(Oid database)
{
	for (int i = 0; i < SLOT_COUNT; i++)
		if (counters->slots[i].database == database)
			return &counters->slots[i];
	return NULL;
}

/* Find or make this database's slot.  The lock keeps two backends from making one each. */
static Slot *
claim_slot(void)
{
	Slot *slot;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	slot = find_slot(MyDatabaseId);
	if (slot == NULL)
	{
		slot = find_slot(InvalidOid);
		if (slot == NULL)
		{
			slot = &counters->slots[counters->next_victim];
			counters->next_victim = (counters->next_victim + 1) % SLOT_COUNT;
		}
		for (int counter = 0; counter < IDEM_MAX_COUNTERS; counter++)
			pg_atomic_write_u64(&slot->counts[counter], 0);
		pg_write_barrier();
		slot->database = MyDatabaseId;
	}
	LWLockRelease(AddinShmemInitLock);
	return slot;
}

static Slot *
current_slot(void)
{
	static Slot *slot;

	if (slot == NULL || slot->database != MyDatabaseId)
		slot = find_slot(MyDatabaseId);
	if (slot == NULL)
		slot = claim_slot();
	return slot;
}

void
idem_count(int counter, int64 count)
{
	Assert(counter < IDEM_MAX_COUNTERS);
	if (idem_preloaded)
		pg_atomic_fetch_add_u64(&current_slot()->counts[counter], count);
}

int64
idem_counted(int counter)
{
	return (int64) pg_atomic_read_u64(&current_slot()->counts[counter]);
}

/* Free the slots of databases that are not in the list of OIDs. */
void
idem_counters_keep_only(List *databases)
{
	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	for (int i = 0; i < SLOT_COUNT; i++)
	{
		Slot *slot = &counters->slots[i];

		if (OidIsValid(slot->database) && !list_member_oid(databases, slot->database))
			slot->database = InvalidOid;
	}
	LWLockRelease(AddinShmemInitLock);
}
