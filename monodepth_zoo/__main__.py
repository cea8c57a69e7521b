from monodepth_zoo.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
