import sys

from flashinfer_like.cli import main

sys.exit(main())
