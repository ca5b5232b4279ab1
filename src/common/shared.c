/*
 * shared.c
 *	  What the server remembers about each database until it restarts.
 *
 * A fixed array has a slot for each database that uses the extension.  A
 * library that was not preloaded cannot ask for shared memory, but the server
 * keeps 100 kB spare for latecomers, and a short array fits in that.  Nothing
 * here is needed for a right answer, so when the array is full a slot is simply
 * taken from another database.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "port/atomics.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "storage/spin.h"

#include "common/compat.h"
#include "common/shared.h"

#define SLOT_COUNT (idem_preloaded ? 1024 : 32)

typedef struct Slot
{
	Oid database; /* InvalidOid if the slot is free */
	IdemPurgeState purge;
	pg_atomic_uint64 counts[IDEM_OUTCOME_COUNT];
} Slot;

typedef struct Shared
{
	slock_t mutex; /* protects the purge states; AddinShmemInitLock, the choice of slots */
	int next_victim;
	Slot slots[FLEXIBLE_ARRAY_MEMBER];
} Shared;

bool idem_preloaded = false;

static Shared *shared;
static void (*previous_request_hook)(void);

static Size
shared_size(void)
{
	return offsetof(Shared, slots) + sizeof(Slot) * SLOT_COUNT;
}

static void
request_memory(void)
{
	if (previous_request_hook)
		previous_request_hook();
	RequestAddinShmemSpace(shared_size());
}

void
idem_shared_init(void)
{
	idem_preloaded = process_shared_preload_libraries_in_progress;
	if (idem_preloaded)
		idem_on_shmem_request(request_memory, &previous_request_hook);
}

static void
attach(void)
{
	bool found;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct("idempotency", shared_size(), &found);
	if (!found)
	{
		memset(shared, 0, shared_size());
		SpinLockInit(&shared->mutex);
		for (int i = 0; i < SLOT_COUNT; i++)
			for (int outcome = 0; outcome < IDEM_OUTCOME_COUNT; outcome++)
				pg_atomic_init_u64(&shared->slots[i].counts[outcome], 0);
	}
	LWLockRelease(AddinShmemInitLock);
}

/* Search without the mutex, which is too long a job for a spinlock. */
static Slot *
find_slot(Oid database)
{
	if (shared == NULL)
		attach();
	for (int i = 0; i < SLOT_COUNT; i++)
		if (shared->slots[i].database == database)
			return &shared->slots[i];
	return NULL;
}

/* Find or make the database's slot.  The LWLock keeps two backends from making one each. */
static Slot *
claim_slot(Oid database)
{
	Slot *slot = find_slot(database);

	if (slot != NULL)
		return slot;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	slot = find_slot(database);
	if (slot == NULL)
	{
		slot = find_slot(InvalidOid);
		if (slot == NULL)
		{
			slot = &shared->slots[shared->next_victim];
			shared->next_victim = (shared->next_victim + 1) % SLOT_COUNT;
		}
		for (int outcome = 0; outcome < IDEM_OUTCOME_COUNT; outcome++)
			pg_atomic_write_u64(&slot->counts[outcome], 0);

		SpinLockAcquire(&shared->mutex);
		slot->purge = (IdemPurgeState){0};
		slot->database = database;
		SpinLockRelease(&shared->mutex);
	}
	LWLockRelease(AddinShmemInitLock);
	return slot;
}

static Slot *
my_slot(void)
{
	static Slot *slot;

	if (slot == NULL || slot->database != MyDatabaseId)
		slot = claim_slot(MyDatabaseId);
	return slot;
}

void
idem_count(IdemOutcome outcome, int64 count)
{
	if (idem_preloaded)
		pg_atomic_fetch_add_u64(&my_slot()->counts[outcome], count);
}

int64
idem_counted(IdemOutcome outcome)
{
	return (int64) pg_atomic_read_u64(&my_slot()->counts[outcome]);
}

IdemPurgeState *
idem_purge_state_lock(Oid database)
{
	Slot *slot = claim_slot(database);

	SpinLockAcquire(&shared->mutex);
	return &slot->purge;
}

void
idem_purge_state_unlock(void)
{
	SpinLockRelease(&shared->mutex);
}

/* A copy of the state.  Asking does not give a database a slot. */
IdemPurgeState
idem_purge_state(Oid database)
{
	Slot *slot = find_slot(database);
	IdemPurgeState state = {0};

	if (slot != NULL)
	{
		SpinLockAcquire(&shared->mutex);
		state = slot->purge;
		SpinLockRelease(&shared->mutex);
	}
	return state;
}

/* Free the slots of databases that are not in the list of OIDs. */
void
idem_shared_forget_others(List *databases)
{
	if (shared == NULL)
		attach();

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	for (int i = 0; i < SLOT_COUNT; i++)
	{
		Slot *slot = &shared->slots[i];

		if (OidIsValid(slot->database) && !list_member_oid(databases, slot->database))
			slot->database = InvalidOid;
	}
	LWLockRelease(AddinShmemInitLock);
}
