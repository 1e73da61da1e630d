from benchmarks.log_loss.comparing import main

main()
