/* The least that a librdkafka program does to copy a topic exactly once: no decoding, and a
 * transaction each second that also commits the offsets.
 *
 * usage: copy_loop SERVERS SOURCE PARTITIONS SINK RECORDS */

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <rdkafka.h>

enum { TIMEOUT_MS = 60000 };

static void fail(const char *cause) {
    fprintf(stderr, "copy_loop: %s\n", cause);
    exit(1);
}

static void check(rd_kafka_error_t *error) {
    if (error) fail(rd_kafka_error_string(error));
}

static rd_kafka_t *client(rd_kafka_type_t type, const char **settings) {
    char cause[512];
    rd_kafka_conf_t *conf = rd_kafka_conf_new();
    for (; *settings; settings += 2) {
        if (rd_kafka_conf_set(conf, settings[0], settings[1], cause, sizeof cause)) fail(cause);
    }
    rd_kafka_t *made = rd_kafka_new(type, conf, cause, sizeof cause);
    if (!made) fail(cause);
    return made;
}

static void commit(rd_kafka_t *producer, rd_kafka_t *consumer,
                   rd_kafka_topic_partition_list_t *partitions) {
    rd_kafka_consumer_group_metadata_t *group = rd_kafka_consumer_group_metadata(consumer);
    rd_kafka_position(consumer, partitions);
    check(rd_kafka_send_offsets_to_transaction(producer, partitions, group, TIMEOUT_MS));
    check(rd_kafka_commit_transaction(producer, TIMEOUT_MS));
    rd_kafka_consumer_group_metadata_destroy(group);
}

static void produce(rd_kafka_t *producer, rd_kafka_topic_t *sink, rd_kafka_message_t *message) {
    while (rd_kafka_produce(sink, RD_KAFKA_PARTITION_UA, RD_KAFKA_MSG_F_COPY, message->payload,
                            message->len, message->key, message->key_len, NULL)) {
        rd_kafka_resp_err_t error = rd_kafka_last_error();
        if (error != RD_KAFKA_RESP_ERR__QUEUE_FULL) fail(rd_kafka_err2str(error));
        rd_kafka_poll(producer, 10);
    }
}

int main(int count, char **arguments) {
    if (count != 6) fail("usage: copy_loop SERVERS SOURCE PARTITIONS SINK RECORDS");
    const char *servers = arguments[1], *source = arguments[2], *sink_name = arguments[4];
    rd_kafka_t *consumer = client(RD_KAFKA_CONSUMER, (const char *[]){
        "bootstrap.servers", servers, "group.id", sink_name, "enable.auto.commit", "false",
        "fetch.queue.backoff.ms", "5", NULL});
    rd_kafka_t *producer = client(RD_KAFKA_PRODUCER, (const char *[]){
        "bootstrap.servers", servers, "transactional.id", sink_name,
        "partitioner", "murmur2_random", NULL});
    rd_kafka_topic_t *sink = rd_kafka_topic_new(producer, sink_name, NULL);

    rd_kafka_topic_partition_list_t *partitions = rd_kafka_topic_partition_list_new(0);
    for (int partition = 0; partition < atoi(arguments[3]); partition++) {
        rd_kafka_topic_partition_list_add(partitions, source, partition)->offset = 0;
    }
    rd_kafka_poll_set_consumer(consumer);
    rd_kafka_assign(consumer, partitions);
    check(rd_kafka_init_transactions(producer, TIMEOUT_MS));
    check(rd_kafka_begin_transaction(producer));

    time_t began = time(NULL);
    for (long left = atol(arguments[5]); left > 0; left--) {
        rd_kafka_message_t *message = rd_kafka_consumer_poll(consumer, TIMEOUT_MS);
        if (!message) fail("the source ended early");
        if (message->err) fail(rd_kafka_message_errstr(message));
        produce(producer, sink, message);
        rd_kafka_message_destroy(message);
        if (time(NULL) != began) {
            commit(producer, consumer, partitions);
            check(rd_kafka_begin_transaction(producer));
            began = time(NULL);
        }
    }
    commit(producer, consumer, partitions);
    return 0;
}
