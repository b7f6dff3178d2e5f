from jostle.cli import main

raise SystemExit(main())
