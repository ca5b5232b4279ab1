/*
 * canonical.c
 *	  The canonical form of JSON that fingerprints are taken of.
 *
 * This is a stored format: see docs/fingerprint.md before changing anything.
 *
 * Values are first written in the order in which they come.  Moving members
 * into order there and then would copy a value once for each object around it.
 * Instead the draft is cut into a chain of pieces, sorting relinks the chain,
 * and the pieces are copied out once, at the end.
 */
#include "postgres.h"

#include "port/pg_bswap.h"

#include "base/compat.h"
#include "fingerprint/canonical.h"

#define MAX_DEPTH 256
#define WIDE_OBJECT 64 /* members */
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* A stretch of the draft, which ends where the next one in the array starts. */
typedef struct Piece
{
	int start;
	int next; /* in the chain */
} Piece;

/* A member of an object that is still open: a stretch of the chain, starting with its name. */
typedef struct Member
{
	uint64 head; /* in a wide object, the first bytes that tell names apart; otherwise 0 */
	int first;
	int last;
} Member;

typedef struct Parser
{
	JsonLexContext *lexer;
	StringInfoData draft;
	Piece *pieces;
	int npieces;
	int pieces_allocated;
	Member *members; /* a stack */
	int nmembers;
	int members_allocated;
} Parser;

static bool parse_value(Parser *parser, int depth);

static void *
grow_array(void *array, int used, int *allocated, Size element_size)
{
	if (used < *allocated)
		return array;
	*allocated *= 2;
	return repalloc_huge(array, element_size * *allocated);
}

/* Start a new piece, and return its number. */
static int
start_piece(Parser *parser)
{
	int piece = parser->npieces++;

	parser->pieces = grow_array(parser->pieces, piece, &parser->pieces_allocated, sizeof(Piece));
	parser->pieces[piece] = (Piece){parser->draft.len, piece + 1};
	return piece;
}

static bool
next_token(Parser *parser)
{
	return json_lex(parser->lexer) == JSON_SUCCESS;
}

static bool
token_is(const Parser *parser, JsonTokenType token)
{
	return parser->lexer->token_type == token;
}

static bool
skip_token(Parser *parser, JsonTokenType token)
{
	return token_is(parser, token) && next_token(parser);
}

static const char *
member_name(const Parser *parser, const Member *member)
{
	return parser->draft.data + parser->pieces[member->first].start;
}

static int
compare_names(const void *left, const void *right, void *parser)
{
	const Member *a = left;
	const Member *b = right;

	CHECK_FOR_INTERRUPTS();
	if (a->head != b->head)
		return a->head < b->head ? -1 : 1;
	return strcmp(member_name(parser, a), member_name(parser, b));
}

/* Names lie all over the draft, and fetching two for each comparison would miss the CPU's cache. */
static void
cache_name_heads(const Parser *parser, Member *members, int count)
{
	const char *model = member_name(parser, &members[0]);
	Size shared = strlen(model);

	for (int i = 1; i < count; i++)
	{
		const char *name = member_name(parser, &members[i]);
		Size same = 0;

		while (same < shared && name[same] == model[same])
			same++;
		shared = same;
	}
	for (int i = 0; i < count; i++)
	{
		const char *rest = member_name(parser, &members[i]) + shared;

		memcpy(&members[i].head, rest, strnlen(rest, sizeof(uint64)));
		members[i].head = pg_ntoh64(members[i].head);
	}
}

/* Chain the members from "base" up in order of name, after a piece.  Fail if a name repeats. */
static bool
sort_members(Parser *parser, int base, int previous)
{
	Member *members = parser->members + base;
	int count = parser->nmembers - base;

	if (count >= WIDE_OBJECT)
		cache_name_heads(parser, members, count);
	qsort_arg(members, count, sizeof(Member), compare_names, parser);
	for (int i = 0; i < count; i++)
	{
		if (i > 0 && compare_names(&members[i - 1], &members[i], parser) == 0)
			return false;
		parser->pieces[previous].next = members[i].first;
		previous = members[i].last;
	}
	parser->pieces[previous].next = parser->npieces;
	(void) start_piece(parser);
	parser->nmembers = base;
	return true;
}

static bool
parse_member(Parser *parser, int depth)
{
	int first = start_piece(parser);

	if (!token_is(parser, JSON_TOKEN_STRING) || !parse_value(parser, depth) ||
		!skip_token(parser, JSON_TOKEN_COLON) || !parse_value(parser, depth))
		return false;

	parser->members =
		grow_array(parser->members, parser->nmembers, &parser->members_allocated, sizeof(Member));
	parser->members[parser->nmembers++] = (Member){0, first, parser->npieces - 1};
	return true;
}

/* Parse from an opening bracket up to the closing one, which is left as the current token. */
static bool
parse_items(Parser *parser, int depth, bool (*parse_item)(Parser *, int), JsonTokenType closing)
{
	if (depth == MAX_DEPTH || !next_token(parser))
		return false;
	if (token_is(parser, closing))
		return true;

	while (parse_item(parser, depth + 1))
	{
		if (token_is(parser, closing))
			return true;
		if (!skip_token(parser, JSON_TOKEN_COMMA))
			break;
	}
	return false;
}

static bool
parse_object(Parser *parser, int depth)
{
	int base = parser->nmembers;
	int opening = parser->npieces - 1;

	return parse_items(parser, depth, parse_member, JSON_TOKEN_OBJECT_END) &&
		   (parser->nmembers == base || sort_members(parser, base, opening));
}

static bool
parse_value(Parser *parser, int depth)
{
	const JsonLexContext *lexer = parser->lexer;
	StringInfo draft = &parser->draft;

	CHECK_FOR_INTERRUPTS();
	switch (lexer->token_type)
	{
		case JSON_TOKEN_NULL:
		case JSON_TOKEN_TRUE:
		case JSON_TOKEN_FALSE:
			appendStringInfoCharMacro(draft, *lexer->token_start);
			break;
		case JSON_TOKEN_NUMBER:
			idem_canonical_number(lexer->token_start, lexer->token_terminator, draft);
			break;
		case JSON_TOKEN_STRING:
			if (!idem_canonical_string(lexer->token_start, lexer->token_terminator, draft))
				return false;
			break;
		case JSON_TOKEN_ARRAY_START:
			appendStringInfoCharMacro(draft, '[');
			if (!parse_items(parser, depth, parse_value, JSON_TOKEN_ARRAY_END))
				return false;
			appendStringInfoCharMacro(draft, ']');
			break;
		case JSON_TOKEN_OBJECT_START:
			appendStringInfoCharMacro(draft, '{');
			if (!parse_object(parser, depth))
				return false;
			appendStringInfoCharMacro(draft, '}');
			break;
		default:
			return false;
	}
	return next_token(parser);
}

static void
copy_pieces_in_order(Parser *parser, StringInfo form)
{
	int end = start_piece(parser);

	enlargeStringInfo(form, parser->draft.len);
	for (int i = 0; i != end; i = parser->pieces[i].next)
	{
		int start = parser->pieces[i].start;

		appendBinaryStringInfo(form,
							   parser->draft.data + start,
							   parser->pieces[i + 1].start - start);
	}
}

IdemBytes
idem_without_byte_order_mark(IdemBytes json)
{
	int mark = (int) strlen(BYTE_ORDER_MARK);

	if (json.length >= mark && memcmp(json.data, BYTE_ORDER_MARK, mark) == 0)
		return (IdemBytes){json.data + mark, json.length - mark};
	return json;
}

/* Append the canonical form, or return false if the bytes are not to be compared as JSON. */
bool
idem_canonical_json(IdemBytes json, StringInfo form)
{
	Parser parser = {.pieces_allocated = 64, .members_allocated = 32};
	bool valid;

	json = idem_without_byte_order_mark(json);
	if (pg_encoding_verifymbstr(PG_UTF8, json.data, json.length) != json.length)
		return false;

	parser.lexer = idem_json_lexer(json.data, json.length);
	parser.pieces = palloc(sizeof(Piece) * parser.pieces_allocated);
	parser.members = palloc(sizeof(Member) * parser.members_allocated);
	initStringInfo(&parser.draft);
	(void) start_piece(&parser);

	valid = next_token(&parser) && parse_value(&parser, 0) && token_is(&parser, JSON_TOKEN_END);
	if (valid)
		copy_pieces_in_order(&parser, form);

	pfree(parser.draft.data);
	pfree(parser.members);
	pfree(parser.pieces);
	return valid;
}
