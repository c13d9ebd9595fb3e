//! How to drive each command at a large size.
//!
//! A recipe is commands that are separated by `;`, and drives the last of them. These words stand
//! for something else:
//!
//! | Word | Meaning |
//! |---|---|
//! | `list`, `hash`, `set`, `zset`, `stream`, `text` | A fresh copy of a key that is nearly as large as the budget. `set2` and the like are further copies. |
//! | `$all` | The number of items in each. |
//! | `$one`, `$big`, `$name` | An item that they have; a value of megabytes; the longest member. |
//! | `$items`, `$pairs`, `$scored` | Megabytes of items: alone, after their fields, or after scores. |
//! | `$fields`, `$ids` | All fields of `hash`; all IDs of `stream`, which are pending in its group `g`. |
//! | `$library` | The code of a long library `jobs`, with the function `read`. |
//! | `$reply`, `$receipts` | The reply to the command before; the receipts in that. |

/// Commands, or containers of them, that touch no stored data and take no large argument.
pub const WITHOUT_DATA: &str = "acl auth backups bgrewriteaof client command config discard hello
    lastsave monitor multi psubscribe pubsub punsubscribe quit reset role script shutdown slowlog ssubscribe
    subscribe sunsubscribe time unsubscribe unwatch wait waitaof raft cutover latency replconf
    replicaof slaveof function|kill sync";

pub const RECIPES: &str = "
LPUSH list $items
RPUSH list $items
LPUSHX list $items
RPUSHX list $big
LPOP list $all
RPOP list 300
LMPOP 1 list LEFT COUNT $all
LMOVE list new LEFT RIGHT
RPOPLPUSH list list
BLPOP list 0
BRPOP list 0
BLMPOP 0 1 list RIGHT COUNT 300
BLMOVE list new RIGHT LEFT 0
BRPOPLPUSH list new 0
LLEN list
LRANGE list 0 -1
LINDEX list 300
LPOS list $one COUNT 0
LSET list 300 $big
LINSERT list AFTER $one $big
LREM list 0 $one
LTRIM list 100 -100
QCLAIM 1 list LEFT LEASE 600000 COUNT $all
QCLAIM 1 list LEFT LEASE 600000 COUNT 300 ; QACK list $receipts
QCLAIM 1 list LEFT LEASE 600000 ; QNACK list $receipts DELAY 600000
QCLAIM 1 list LEFT LEASE 600000 ; QEXTEND list $receipts 600000
QPUSH list RIGHT DELAY 600000 ELEMENTS $items
QCONFIG list MAXLEN 10
QINFO list
QPUSH list RIGHT GROUP g WITHIDS ELEMENTS $items
QLIST COUNT $all
QJOBS list READY COUNT $all
QPUSH list RIGHT GROUP g ELEMENTS $items ; QJOBS list WAITING COUNT $all
QCLAIM 1 list LEFT LEASE 600000 COUNT 300 ; QCANCEL list $receipts
QCLAIM 1 list LEFT LEASE 600000 COUNT 300 ; QRELEASE list $receipts
QPUSH list RIGHT DELAY 600000 ELEMENTS $items ; QRELEASE list ALL DELAYED
QCONFIG list ATTEMPTS 1 DEADLETTER new ; QCLAIM 1 list LEFT LEASE 1 COUNT 300 ; BLMOVE new new LEFT LEFT 0 ; QREDRIVE new list
QPAUSE list
QPAUSE list ; QRESUME list
QPUSH list RIGHT DELAY 600000 ELEMENTS $items ; QPURGE list
XADD stream MAXLEN 10 * $pairs
XLEN stream
XRANGE stream - +
XREVRANGE stream + -
XREAD STREAMS stream 0
XDEL stream $ids
XDELEX stream DELREF IDS $all $ids
XTRIM stream MAXLEN 1 DELREF
XSETID stream 9999999
XCFGSET stream IDMP-MAXSIZE 10
XGROUP CREATE stream h 0
XGROUP SETID stream g 0
XGROUP DESTROY stream g
XGROUP CREATECONSUMER stream g d
XGROUP DELCONSUMER stream g c
XREADGROUP GROUP g c STREAMS stream 0
XGROUP CREATE stream h 0 ; XREADGROUP GROUP h c STREAMS stream >
XACK stream g $ids
XACKDEL stream g DELREF IDS $all $ids
XNACK stream g FAIL IDS $all $ids
XPENDING stream g - + $all
XCLAIM stream g d 0 $ids
XAUTOCLAIM stream g d 0 0 COUNT $all
XINFO STREAM stream FULL COUNT 0
XINFO GROUPS stream
XINFO CONSUMERS stream g
GET text
MGET text text2
GETDEL text
GETEX text EX 1000
SET text $big GET
SETNX new $big
SETEX text 1000 $big
PSETEX text 1000000 $big
GETSET text $big
MSET $pairs
MSETNX new $big
MSETEX 1 text $big EX 1000
DELEX text IFNE $big
DIGEST text
STRLEN text
APPEND text $big
GETRANGE text 1 -1
SUBSTR text 1 -1
SETRANGE text 1000 $big
BITFIELD text GET u8 0 SET u8 800000 1
BITFIELD_RO text GET u8 800000
SETBIT text 4294967295 1
GETBIT text 800000
BITCOUNT text 1 -1 BIT
SETBIT new 4294967295 1 ; BITPOS new 1
BITOP ONE new text text2 text
PFADD new $items
PFADD new $items ; PFCOUNT new none
PFADD new $items ; PFMERGE other new
PFADD new $items ; PFDEBUG GETREG new
LCS text text2 LEN
INCR new
DECR new
INCRBY new 2
DECRBY new 2
INCRBYFLOAT new 0.5
INCREX new BYINT 2
HSET hash $pairs
HMSET hash $pairs
HSETNX hash new $big
HSETEX hash FIELDS 1 new $big
HINCRBY hash new 1
HINCRBYFLOAT hash new 0.5
HGET hash 300
HMGET hash $fields
HGETDEL hash FIELDS $all $fields
HDEL hash $fields
HEXISTS hash 300
HSTRLEN hash 300
HLEN hash
HGETALL hash
HKEYS hash
HVALS hash
HRANDFIELD hash $all WITHVALUES
HSCAN hash 0 COUNT $all
SADD set $name $items
SREM set $items
SMOVE set set2 $one
SPOP set $all
SCARD set
SISMEMBER set $one
SMISMEMBER set $items
SMEMBERS set
SRANDMEMBER set $all
SSCAN set 0 COUNT $all
SUNION set set2
SINTER set set2
SDIFF set set2
SUNIONSTORE new set set2
SINTERSTORE new set set2
SDIFFSTORE new set none
SINTERCARD 2 set set2
ZADD zset $scored
ZINCRBY zset 1000 $one
ZREM zset $items
ZCARD zset
ZSCORE zset $one
ZMSCORE zset $items
ZRANK zset $one
ZREVRANK zset $one
ZRANDMEMBER zset $all WITHSCORES
ZSCAN zset 0 COUNT $all
ZPOPMIN zset $all
ZPOPMAX zset 300
ZMPOP 1 zset MIN COUNT $all
BZPOPMIN zset 0
BZPOPMAX zset 0
BZMPOP 0 1 zset MAX COUNT 300
ZRANGE zset 0 -1 WITHSCORES
ZREVRANGE zset 0 -1
ZRANGEBYSCORE zset -inf +inf
ZREVRANGEBYSCORE zset +inf -inf WITHSCORES
ZRANGEBYLEX zset - +
ZREVRANGEBYLEX zset + -
ZRANGESTORE new zset 1 -1
ZCOUNT zset -inf +inf
ZLEXCOUNT zset - +
ZREMRANGEBYRANK zset 1 -1
ZREMRANGEBYSCORE zset -inf +inf
ZREMRANGEBYLEX zset (00000001 +
ZUNION 2 zset set
ZINTER 2 zset set
ZDIFF 2 zset set
ZUNIONSTORE new 2 zset set
ZINTERSTORE new 2 zset set
ZDIFFSTORE new 2 zset none
ZINTERCARD 2 zset set
DEL list hash set zset stream text
UNLINK list hash set zset stream text
EXISTS $items
TOUCH $items
TYPE zset
RENAME hash list
RENAMENX stream new
COPY zset new
MOVE set 2
MSET $pairs ; KEYS *
MSET $pairs ; SCAN 0 COUNT $all
RANDOMKEY
MEMORY USAGE zset SAMPLES 0
MEMORY DOCTOR
MEMORY STATS
OBJECT ENCODING zset
OBJECT REFCOUNT zset
OBJECT IDLETIME zset
OBJECT FREQ zset
DBSIZE
SELECT 0
TYPE list ; SWAPDB 0 2
TYPE zset ; FLUSHDB
SORT list ALPHA STORE new
SORT_RO set ALPHA
EXPIRE zset 0
PEXPIRE hash 1
EXPIREAT stream 1
PEXPIREAT list 1
TTL set
PTTL set
EXPIRETIME set
PEXPIRETIME set
PERSIST set
DUMP list
DUMP text ; RESTORE new 0 $reply
DUMP text ; RESTORE-ASKING new 0 $reply
WATCH list zset
MULTI ; LPOP list 300 ; HGETALL hash ; ZPOPMIN zset 300 ; RPUSH new $items ; EXEC
EVAL while(redis.call('LMOVE',KEYS[1],'new','LEFT','LEFT'))do--[[]]end 1 list
SCRIPT LOAD return(#redis.call('LRANGE',KEYS[1],0,300)) ; EVALSHA $reply 1 list
EVAL_RO return(ARGV) 0 $items
SCRIPT LOAD return(redis.call('HVALS',KEYS[1])) ; EVALSHA_RO $reply 1 hash
FUNCTION LOAD REPLACE $library
FUNCTION LOAD REPLACE $library ; FCALL read 1 list $big
FUNCTION LOAD REPLACE $library ; FCALL_RO read 1 list $items
FUNCTION LOAD REPLACE $library ; FUNCTION LIST WITHCODE
FUNCTION LOAD REPLACE $library ; FUNCTION DUMP
FUNCTION LOAD REPLACE $library ; FUNCTION DUMP ; FUNCTION RESTORE $reply REPLACE
FUNCTION LOAD REPLACE $library ; FUNCTION DELETE jobs
FUNCTION LOAD REPLACE $library ; FUNCTION FLUSH
FUNCTION STATS
PUBLISH news $big
SPUBLISH news $big
PING $big
ECHO $big
TYPE list ; SAVE
TYPE zset ; BGSAVE SCHEDULE
TYPE hash ; BACKUP
INFO everything
";
