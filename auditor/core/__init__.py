"""What every other package needs: settings, errors, stored records, and safe writing of folders."""
