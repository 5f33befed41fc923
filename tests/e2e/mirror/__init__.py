"""`ravenna mirror`, beside a stock Git server and an rsync daemon."""
