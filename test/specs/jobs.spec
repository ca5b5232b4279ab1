# A job's statements, while another statement about the same job is still committing.

setup
{
    CREATE TABLE first_attempt AS
    SELECT token FROM idem_store.job_reserve('pay', 'alice', 'POST', '/pay', 'k', '', lease => '1 us')
    WHERE idem_store.job_start('alice', key, token, '1', false, NULL) IS NOT NULL;
}
teardown
{
    DROP TABLE first_attempt;
    SELECT idem_reset();
}

session holder
setup        { BEGIN; }
step call    { SELECT idem_store.job_call('alice', 'k', token, 0, 'charge') IS NOT NULL AS called FROM first_attempt; }
step save    { SELECT idem_store.job_save('alice', 'k', token, 'charge', '1') IS NOT NULL AS saved FROM first_attempt; }
step claim   { SELECT outcome FROM idem_store.job_claim('pay', 'alice', 'k'); }
step commit  { COMMIT; }

session other
step fail    { SELECT outcome, status FROM first_attempt, idem_store.job_fail('alice', 'k', token, 0, NULL, NULL, 403); }
step rival   { SELECT outcome FROM idem_store.job_claim('pay', 'alice', 'k'); }
step cancel  { SELECT idem_job_cancel('alice', 'k') IS NOT NULL AS cancelled; }
step forget  { SELECT idem_forget('alice', 'k', force => true); }
step look    { SELECT (SELECT step FROM idem_jobs()), (SELECT count(*) FROM idem_job_steps('alice', 'k')) AS steps; }

# The record of a call is still committing on a lost connection.  The key is not freed, and no refusal is sent.
permutation call fail commit look

# Of two finishers, one gets the job.
permutation claim rival commit

# An operator cannot cancel a job whose late holder has just begun a call.
permutation call cancel commit look

# A step that is saved while its key is forgotten does not stay behind.
permutation save forget commit look
