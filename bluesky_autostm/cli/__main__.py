from bluesky_autostm.cli import main

raise SystemExit(main())
