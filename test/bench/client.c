/*
 * client.c
 *	  One connection of a load that, unlike pgbench, can also talk to Redis.
 *
 *	  client SECONDS QUERY [REDIS_SOCKET RESPONSE]
 *
 * Runs the query with a new scope and key as $1 and $2, again and again, and
 * prints each latency in microseconds.  Given a socket, it guards the query as
 * middleware does: SET NX before, and SET of the response after.
 */
#include <hiredis/hiredis.h>
#include <libpq-fe.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long
microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void
check_postgres(PGconn *connection, PGresult *result)
{
	if (PQresultStatus(result) != PGRES_COMMAND_OK && PQresultStatus(result) != PGRES_TUPLES_OK)
	{
		fputs(PQerrorMessage(connection), stderr);
		exit(1);
	}
	PQclear(result);
}

static void
check_redis(redisReply *reply)
{
	if (reply == NULL || reply->type != REDIS_REPLY_STATUS)
	{
		fputs("Redis did not set the key\n", stderr);
		exit(1);
	}
	freeReplyObject(reply);
}

int
main(int argc, char **argv)
{
	static const Oid text_types[] = {25, 25};
	PGconn *connection = PQconnectdb("");
	redisContext *redis = argc == 5 ? redisConnectUnix(argv[3]) : NULL;
	long end;

	if (argc != 3 && argc != 5)
		return 2;
	check_postgres(connection, PQprepare(connection, "", argv[2], 2, text_types));
	srandom(getpid());

	end = microseconds() + strtol(argv[1], NULL, 10) * 1000000;
	for (long start = microseconds(); start < end; start = microseconds())
	{
		char scope[16];
		char key[40];
		const char *values[] = {scope, key};

		snprintf(scope, sizeof(scope), "user-%ld", random() % 10000);
		snprintf(key, sizeof(key), "%012ld%012ld%012ld", random(), random(), random());
		if (redis)
			check_redis(redisCommand(redis, "SET %s:%s pending NX EX 30", scope, key));
		check_postgres(connection, PQexecPrepared(connection, "", 2, values, NULL, NULL, 0));
		if (redis)
			check_redis(redisCommand(redis, "SET %s:%s %s EX 86400", scope, key, argv[4]));
		printf("%ld\n", microseconds() - start);
	}
	PQfinish(connection);
	return 0;
}
