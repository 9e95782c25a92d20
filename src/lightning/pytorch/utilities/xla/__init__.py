"""What the Trainer's XLA strategy needs beside what it shares with Fabric's."""
