"""What every part shares about Kafka.

    plan                 the topics, groups and ACLs that goalguard needs, worked out with no cluster
    provision            creates those topics, and checks that they exist
    rights, trials       what `doctor` asks of a cluster: may this user do its work, and do transactions succeed?
    connection           the options of every client, and a plain cause when a connection fails
    oauth, patches       tokens for logging in, and mends for aiokafka

The other modules read and write topics while a part runs.
"""
